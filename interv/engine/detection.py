"""Detection beside control: how well does a direction or feature tell held-out positives from negatives?"""

from dataclasses import replace

from interv.engine.fitting import Fitted
from interv.methods.base import Fit, Method, NotApplicable
from interv.methods.site import Site
from interv.metrics.auc import auc
from interv.topics import Topic


def add_detection(fitted: Fitted) -> None:
    """Put `auc` in the evidence of each fit that has a direction or a feature, and pairs to try it on."""
    plan, readings = fitted.plan, fitted.readings
    sites: list[tuple[Method, Site, dict[Topic, Fit]]] = []
    for placement in plan.placements:
        for index, (layer, artifact) in enumerate(placement.sites):
            aims = {topic: fitted.aims.get((placement, topic.name)) for topic in plan.topics}
            fits = {
                topic: fit
                for topic, own in aims.items()
                if own and layer is not None and "auc" not in (fit := own[index].fit).evidence
                if placement.method.detect
                or getattr(fit.target.get("v"), "shape", None) == (plan.checkpoint.width,)
                if len(readings.pairs(topic)) > 2
            }
            if fits:
                sites.append((placement.method, Site(readings, plan.spec, list(fits), layer, artifact), fits))
    pooling = [site for method, site, _ in sites if not method.detect]
    topics = {topic.name: topic for site in pooling for topic in site.topics}
    readings.take(list(topics.values()), sorted({site.layer for site in pooling if site.layer is not None}))
    for method, site, fits in sites:
        found = method.detect(site, fits) if method.detect else _projected(method, site, fits)
        for topic, fit in fits.items():
            fit.evidence["auc"] = found.get(topic.name)


def _projected(method: Method, site: Site, fits: dict[Topic, Fit]) -> dict[str, float]:
    """A direction that came from the pairs is fitted again, without those that it is tried on."""
    found, again = {}, replace(site, holding_out=True)
    if "pairs" in method.needs and method.load:
        method.load(again)
    for topic, fit in fits.items():
        try:
            v = (
                (method.fit(again, topic) if "pairs" in method.needs else fit)
                .target["v"]
                .detach()
                .cpu()
                .float()
            )
        except NotApplicable:
            continue
        found[topic.name] = auc(*((side[site.split(topic)[0]] @ v).numpy() for side in site.pooled(topic)))
    return found
