"""Python runs this as it starts, since the supervisor puts this folder on PYTHONPATH.

It installs trainmedic's hook, takes the folder off sys.path, and gives way to the image's own sitecustomize. An image
may have any Python, so this file keeps to syntax that all of them read.
"""

import os
import sys

try:
    if sys.version_info >= (3, 8):
        __import__("_trainmedic_hook").install()
except Exception:
    pass

sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
# Python 2 empties a module that nothing refers to.
this = sys.modules.pop("sitecustomize")
# If the image has none, Python takes the ImportError to mean just that.
__import__("sitecustomize")
