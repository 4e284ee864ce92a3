"""How a model would be divided between the NPU and the CPU."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from prepfold.graph import Node
from prepfold.results import Partition, Partitioning
from prepfold.targets.cost import elements
from prepfold.targets.files import ELEMENT_BYTES
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target
from prepfold.targets.verdicts import Verdict

Stages = Sequence[Sequence[Node]]


def partition(judged: Judged) -> Partitioning:
    """The fewest stages, each on one device, that respect the order of the nodes. Nodes in doubt have their own."""
    graph = judged.graph
    devices = {node: _device(node, verdict, judged.target) for node, verdict in judged.verdicts.items()}
    sources = {
        node: {name: maker for name in node.reads if (maker := graph.producers.get(name)) and maker in devices}
        for node in devices
    }
    crossing = {name for node in devices for name, maker in sources[node].items() if devices[maker] != devices[node]}
    return Partitioning(
        partitions=tuple(
            Partition(device=devices[nodes[0]], nodes=len(nodes), ops=tuple(dict.fromkeys(node.op for node in nodes)))
            for nodes in _fewest_stages(devices, {node: list(each.values()) for node, each in sources.items()})
        ),
        crossings=len(crossing),
        crossing_bytes=sum(elements(graph, name) for name in crossing) * ELEMENT_BYTES[judged.target.precision],
    )


def _device(node: Node, verdict: Verdict | None, target: Target) -> str:
    """An op that the target's rules know is on the NPU, even if its values there are in doubt."""
    if verdict and (
        verdict.status in ("cpu", "unsupported") or (verdict.status == "unknown" and not target.knows(node))
    ):
        return verdict.status
    return "npu"


def _fewest_stages(devices: Mapping[Node, str], makers: Mapping[Node, Sequence[Node]]) -> Stages:
    """No order beats the path that changes device most often. Most models reach that, and need no search."""
    depths: dict[Node, int] = {}
    levels = defaultdict(list)
    for node, device in devices.items():
        depths[node] = max((depths[each] + (devices[each] != device) for each in makers[node]), default=0)
        levels[depths[node]].append(node)
    if all(len({devices[node] for node in level}) == 1 for level in levels.values()):
        return [levels[depth] for depth in sorted(levels)]
    return _searched(devices, makers)


def _searched(devices: Mapping[Node, str], makers: Mapping[Node, Sequence[Node]]) -> Stages:
    """Breadth first over the device of each stage, which loses nothing by running all that it can."""
    import networkx as nx  # It takes a fifth of a second.

    flow: nx.DiGraph[Node] = nx.DiGraph((maker, node) for node in devices for maker in makers[node])
    flow.add_nodes_from(devices)
    plans: dict[frozenset[Node], Stages] = {frozenset(devices): []}
    while frozenset() not in plans:
        longer: dict[frozenset[Node], Stages] = {}
        for waiting, stages in plans.items():
            for device in sorted({devices[node] for node in waiting}):
                others = [node for node in waiting if devices[node] != device]
                blocked = frozenset(node for layer in nx.bfs_layers(flow, others) for node in layer)
                if stage := [node for node in devices if node in waiting and node not in blocked]:
                    longer.setdefault(blocked, [*stages, stage])
        plans = {rest: stages for rest, stages in longer.items() if not any(other < rest for other in longer)}
    return plans[frozenset()]
