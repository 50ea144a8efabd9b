import pytest

from harness.events import ROOT, node
from rackfit.formats import accounts_file, fleet_file
from rackfit.testing import Simulation
from rackfit.views.account_warnings import warnings_about
from rackfit_proto import Account, Slurmdb_qos_rec
from rackfit_proto.accounts import PARENT_SHARES, limits_of
from rackfit_proto.errors import InvalidInputError
from tests.support.pages import blocks


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file.yaml").write_text(text)
        return tmp_path / "file.yaml"

    return save


def test_the_docs_file_round_trips(saved):
    accounts = accounts_file.read_accounts_file(saved(blocks("docs/accounts.md", "yaml")[0]))
    research, vision, speech = accounts
    assert [value for *_, value in limits_of(research.limits)] == [3_000_000, 96]
    assert [(m.user, m.isDefault, dict(m.limits)) for m in vision.members] == [
        ("detection", True, {"MaxJobs": "20"}),
        ("captions", False, {}),
    ]
    speech.shares, vision.members[1].shares = 0, PARENT_SHARES
    assert (
        accounts_file.read_accounts_file(saved(accounts_file.accounts_yaml(accounts))) == accounts
    )
    assert accounts_file.plan(accounts, accounts, prune=True)[0] == ([], [])


def test_a_plan_turns_a_tree_over_and_prunes_children_first():
    live = [Account(name=n, parent=p) for n, p in (("a", ""), ("b", "a"), ("c", "b"), ("d", "c"))]
    wanted = [Account(name="a", parent="b"), Account(name="b")]
    events = accounts_file.plan(live, wanted, prune=True)[0].events
    assert [each.account.name or f"-{each.removeAccount.name}" for each in events] == [
        *("b", "a", "-d", "-c")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {parent: b}, b: {parent: a}", "is no account"),
        ("a: {parent: nobody}", "'nobody' is no account"),
        ("a: {GrpTres: gpu=4}", "write such as gres/gpu=8"),
        ("a: {guarantie: cpu=4}", "no setting 'guarantie'"),
        ("a: {shares: -1}", "whole number"),
        ("a: {members: [u, u]}", "listed twice"),
        ("a: {members: {u: {MaxJobs: many}}}", "member 'u'"),
        ("a: {}, A: {}", "letter case"),
    ],
)
def test_a_faulty_file_names_its_fault(saved, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Simulation().load_accounts(saved(f"accounts: {{{text}}}"))


def test_guarantees_beyond_the_fleet_and_limits_that_a_qos_lifts_are_warned_of():
    lab = Account(name="lab", limits={"GrpTRES": "cpu=8"})
    team = Account(name="team", parent="lab", guarantee="cpu=12")
    records = [Slurmdb_qos_rec(Name="big", Grp_cpus=100), Slurmdb_qos_rec(Name="normal")]
    too_much, lifted = warnings_about([lab, team], records, [node("n", 8)])
    assert "cpu=12, and the fleet has 8" in too_much
    assert "'big'" in lifted
    assert "GrpTRES cpu of the account 'lab', for the tasks of lab, team" in lifted
    lab.qos.append("normal")
    assert not list(warnings_about([lab, team], records, [node("n", 16)]))


def test_a_fleet_round_trips_with_its_ranges_and_whatever_else_its_nodes_have(saved):
    nodes, _ = fleet_file.read_fleet_file(ROOT / "examples" / "fleet.yaml")
    assert [len(each.gpu.info) for each in nodes] == [8] * 8 + [4]
    taint = {"key": "spot", "value": "yes", "effect": "NoExecute"}
    nodes += [
        node("odd-9", cards=[{"name": "t4", "product": "Tesla T4"}], unschedulable=True),
        node("odd-10", numa=[{"milliCPU": 4000}], extendedResources={"licence": "2"}),
        node("odd-11", cards=[{"slices": [{"profile": "1g.5gb"}] * 2}, {}], taints=[taint]),
        node("odd-12", taints=[{**taint, "key": "a:b"}]),
    ]
    text = fleet_file.fleet_yaml(nodes, ["rack"])
    assert "spot=yes:NoExecute" in text
    assert "h100-[05-08]:" in text
    assert fleet_file.read_fleet_file(saved(text)) == (nodes, ["rack"])


def test_pruning_a_fleet_spares_the_nodes_that_report_for_themselves():
    live = [node("kept"), node("grown"), node("gone"), node("agent", reportSeconds=10)]
    plan = fleet_file.plan(live, [node("kept"), node("grown", 16)], prune=True)
    assert plan.differences == ["~ grown", "    cpus: 8 -> 16", "- gone"]
    assert len(plan.events) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {cpus: 4}", "needs memory"),
        ("a: {cpus: 4, memory: 64}", "needs a unit"),
        ("a: {cpus: 4, memory: 1Gi, gpu-model: t4}", "need gpus"),
        ("a: {cpus: 4, memory: 1Gi, gpus: 0.5}", "no number of cards"),
        ("a: {cpus: 4, memory: 1Gi, other: 'x'}", "not a Node's JSON"),
        ("a1: &n {cpus: 4, memory: 1Gi}, 'a[1-2]': *n", "earlier entry"),
    ],
)
def test_a_faulty_fleet_names_its_fault(saved, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        fleet_file.read_fleet_file(saved(f"nodes: {{{text}}}"))
