"""A device plugin that gives a real kubelet stand-in GPUs. Like GKE's, it mounts the driver at /usr/local/nvidia.

The few messages of the kubelet's protocol are encoded here, which spares the tests a protobuf compiler.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.cuda import make_environment

DRIVER_FOLDER = "/usr/local/nvidia/lib64"


def encode(number, *parts):
    """Returns a protobuf field that holds text or a message."""
    data = b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    length = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *length]) + data


class DevicePlugin:
    def __init__(self, cluster, node, driver, gpus=2):
        self.faults = {}
        """These are the settings of tests/cuda/stand_in.c for the containers that start from now on."""
        self._sockets, self._driver = cluster.folder / node / "var/lib/kubelet/device-plugins", driver
        self._health, self._changed, self._server = ["Healthy"] * gpus, threading.Condition(), None

    def start(self):
        """A kubelet forgets its plugins when it starts, so this must follow every boot."""
        self.stop()
        handlers = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", handlers)
        options = [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"unix:{self._sockets}/kubelet.sock", options) as channel:
            grpc.channel_ready_future(channel).result(60)  # The kubelet empties the folder before it listens.
            self._server = grpc.server(ThreadPoolExecutor(4), [service])
            self._server.add_insecure_port(f"unix:{self._sockets}/gpus.sock")
            self._server.start()
            request = encode(1, "v1beta1") + encode(2, "gpus.sock") + encode(3, "nvidia.com/gpu")
            channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=60)
        return self

    def stop(self):
        if self._server:
            self._server.stop(0).wait()
            self._server = None

    def offer(self, *health):
        with self._changed:
            self._health = list(health)
            self._changed.notify_all()

    def _list_and_watch(self, _, context):
        sent = None
        while context.is_active():
            with self._changed:
                health = self._changed.wait_for(lambda sent=sent: self._health != sent, 0.5) and self._health
            if health is not False:
                sent = health
                yield b"".join(encode(1, encode(1, f"gpu-{at}"), encode(2, each)) for at, each in enumerate(health))

    def _allocate(self, request, _):
        variables = make_environment(DRIVER_FOLDER, gpus=request.count(b"gpu-"), **self.faults)
        del variables["LD_LIBRARY_PATH"]  # GKE leaves that to the pod.
        settings = [encode(1, encode(1, name), encode(2, value)) for name, value in variables.items()]
        return encode(1, *settings, encode(2, encode(1, DRIVER_FOLDER), encode(2, self._driver)))
