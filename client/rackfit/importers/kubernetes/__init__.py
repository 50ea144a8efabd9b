"""Reads `kubectl get` of nodes, pods and batch queues, with -o json or -o yaml.

A node's own resources say little about its cards: a device plugin that shares cards counts each of
them many times. `cards` finds the real ones from the plugins' labels and annotations. Only pods say
what is in use, and `pods` charges them to their nodes once every file has been read.
"""

from collections.abc import Iterator, Sequence

from rackfit.importers.kubernetes import cards, nodes, pods, queues
from rackfit.importers.listing import Imported, Listing, Notes
from rackfit.importers.trees import Tree
from rackfit.plumbing.phrases import counted
from rackfit_placer.core.checks import check_levels
from rackfit_proto import Event, Topology


def read(listing: Listing, documents: Sequence[Tree]) -> Imported | None:
    if not any(each.has("kind") or each.has("items") or each.is_list for each in documents):
        return None
    imported, notes = Imported("", []), Notes()
    objects = [pair for document in documents for pair in _objects(document)]
    for kind, item in objects:
        if kind.lower() == "node":
            node = nodes.read_node(item, listing.options, notes)
            imported.kubernetes_nodes[node.name] = cards.add_to(node, item, notes)
            imported.events.append(Event(node=node))
        elif kind.lower() == "pod":
            imported.pods.append(pods.read_pod(item, notes))
        elif kind.lower() == "topology":  # Kueue's. Here nodes are always the last level.
            levels = [each["nodeLabel"].required().text for each in item["spec"]["levels"]]
            levels = check_levels([each for each in levels if each != "kubernetes.io/hostname"])
            imported.events.append(Event(topology=Topology(levels=levels)))
        elif kind.lower() in queues.KINDS:
            imported.queues.append((kind.lower(), item))
        else:
            name = item["metadata"]["name"].text
            notes[f"Objects of the kind {kind or '(none)'} are not read"].append(name)
    if objects and not (imported.events or imported.pods or imported.queues):
        return None
    listed = sum(kind != "resourceflavor" for kind, _ in imported.queues)
    counts = (len(imported.nodes), "node"), (len(imported.pods), "pod"), (listed, "queue")
    parts = [counted(*count) for count in counts if count[0]]
    found = " and ".join(parts + ["a topology"] * (len(imported.events) > len(imported.nodes)))
    imported.summary, imported.left_out = f"{found or 'nothing'} from Kubernetes", notes.lines()
    return imported


def _objects(document: Tree) -> Iterator[tuple[str, Tree]]:
    if document.is_list:
        yield from ((item["kind"].text, item) for item in document)
    elif document.has("items"):
        # The API's own NodeList and PodList leave the kind out of their items.
        listed = document["kind"].text.removesuffix("List")
        yield from ((item["kind"].text or listed, item) for item in document["items"])
    elif document:
        yield document["kind"].text, document
