"""Makes input for `promtool test rules` from what real metrics export, a sample each minute."""

import json

from hack.prometheus import ALERTS
from tests.unit.builders import NOW

FIRING = 'ALERTS{alertstate="firing"}'


def scrape(replica):
    """Its gauges. promtool's clock starts at zero, so their times are counted from the tests' own start."""
    families = (each for each in replica.metrics.registry.collect() if each.type == "gauge")
    return {
        (sample.name, *sample.labels.items()): sample.value - NOW.timestamp() * ("_timestamp_" in sample.name)
        for family in families
        for sample in family.samples
        if sample.name.startswith("trainmedic_") and not sample.name.endswith("_created")
    }


def selector(name, labels):
    return name + "{" + ",".join(f"{label}={json.dumps(value)}" for label, value in labels.items()) + "}"


def exported(pod, *stages):
    """Each stage is a number of minutes, and the scrape that is repeated for them."""
    series = []
    for key in {key for _, scraped in stages for key in scraped}:
        values = [str(scraped.get(key, "stale")) for minutes, scraped in stages for _ in range(minutes)]
        target = {"job": "trainmedic", "namespace": "trainmedic", "pod": pod, "instance": pod}
        series.append({"series": selector(key[0], target | dict(key[1:])), "values": " ".join([*values, "stale"])})
    return series


def gives(expression, minute, value=None):
    """With no value, that it gives nothing."""
    samples = [] if value is None else [{"labels": "{}", "value": value}]
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


def check(promtool, folder, *tests, rules=ALERTS):
    file = folder / "tests.json"
    file.write_text(json.dumps({"rule_files": [str(rules)], "tests": [{"interval": "1m"} | each for each in tests]}))
    promtool("test", "rules", file)
