import json
import shutil

import pytest

from normlab.config import search_path
from normlab.experiments.index import write_index
from normlab.experiments.readings import Sample
from normlab.experiments.spec import Claim, Study
from normlab.experiments.undecided import what_it_needs
from normlab.experiments.verdicts import conclude
from normlab.experiments.writeup import Exhibits, write_study
from support import ROOT


def concluded(values, *checks, **words):
    checks = [{"label": "Loss", "of": {}, **check} for check in checks]
    samples = [Sample("", {"seed": seed}, lambda _, value=value: value) for seed, value in enumerate(values)]
    return conclude(Claim(claim="It is low", refuted_if="it is not.", checks=checks, **words), samples)


@pytest.mark.parametrize(
    ("values", "checks", "words"),
    [
        ([0.1, 0.2, 0.3], [{"above": 0}, {"above": 0.1}], "It needs more seeds, and none may be enough"),
        ([0.1], [{"above": 0}], "at least 3 seeds"),
        ([], [{"above": 0}], 'the runs behind "Loss"'),
        ([1, 0, 1], [{"measure": "learned", "above": 0}], "seeds disagree"),
        ([0.1, 0.2, 0.3], [{"above": 0}, {"above": 1, "premise": True}], "premise holds"),
    ],
)
def test_an_undecided_claim_says_what_it_needs(values, checks, words):
    assert words in what_it_needs(concluded(values, *checks))


def test_the_index_opens_with_the_count_and_the_replications(tmp_path):
    conclusions = [
        concluded([0.1, 0.2, 0.3], {"below": 1}, paper="Doe 2020", expected="a | b falls."),
        concluded([0.1, 0.2, 0.3], {"above": 0}),
    ]
    study = Study(question="", design="", text="My text", claims=[one.claim for one in conclusions])
    (tmp_path / "mine").mkdir()
    write_study(tmp_path / "mine", "", "", study, conclusions, Exhibits({}, []))
    write_index(tmp_path, ["mine", "not run"])
    opening, replications, undecided, _ = (tmp_path / "README.md").read_text().split("\n## ")
    assert "2 claims: 1 supported, 0 not supported and 1 undecided" in opening
    row = r"| Doe 2020 | It is low (on My text) | a \| b falls. | Loss: 0.200 ± 0.248 nats. | supported | [mine]"
    assert row in replications
    assert (
        "needs more seeds" in undecided
        and "needs more seeds" in (tmp_path / "mine" / "README.md").read_text()
    )


def test_the_published_index_sums_up_the_published_studies(tmp_path):
    for path in (ROOT / "results").glob("*/conclusion.json"):
        (tmp_path / path.parent.name).mkdir()
        shutil.copy(path, tmp_path / path.parent.name)
    write_index(tmp_path, sorted(search_path.experiments()))
    assert (tmp_path / "README.md").read_bytes() == (ROOT / "results" / "README.md").read_bytes()


def publish(root, name, values, claim=None, **study):
    conclusion = concluded(values, {"below": 1}, **claim or {})
    (root / name).mkdir()
    study = Study(question="", design="", claims=[conclusion.claim], **study)
    write_study(root / name, name, "", study, [conclusion], Exhibits({}, []))


@pytest.mark.parametrize("first", [{}, {"text": "Prose"}])
def test_a_claim_that_is_repeated_on_another_text_counts_once(first, tmp_path):
    publish(tmp_path, "first", [0.1, 0.2, 0.3], **first)
    publish(tmp_path, "second", [2.1, 2.2, 2.3], text="Code")
    write_index(tmp_path, ["first", "second"] if first else ["second", "first"])
    counted, repeats = (tmp_path / "README.md").read_text().split("## Repeats")
    assert "1 claim: 1 supported, 0 not supported" in counted and "Code" not in counted
    assert "| It is low (on Code) | not supported | Loss: 2.200 ± 0.248 nats | supported |" in repeats


def test_the_page_explains_the_caveats_that_the_index_marks(tmp_path):
    publish(tmp_path, "a", [0.1, 0.2, 0.3], {"depends": "On the init.", "hindsight": "The bound."})
    publish(tmp_path, "b", [0.1, 0.2, 0.3], {"depends": "On the rate."}, hindsight="The depth.")
    write_index(tmp_path, "ab")
    a, b, index = ((tmp_path / name / "README.md").read_text() for name in ("a", "b", ""))
    assert "**Depends on the set-up.** On the init.\n\n**Chosen after seeing results.** The bound." in a
    assert "**Chosen after seeing results.** The depth." in b.split("## Verdicts")[0]
    assert '2 "depends on the set-up", 1 "hindsight in the checks", 1 "hindsight in the set-up"' in index
    assert "| depends on the set-up; hindsight in the checks | [a]" in index


def test_the_index_keeps_a_study_of_the_last_release_and_replaces_its_index(tmp_path):
    (tmp_path / "old").mkdir()
    claims = [{"claim": "It is low", "verdict": "supported", "key": "Loss: 0.2"}]
    (tmp_path / "old" / "conclusion.json").write_text(json.dumps({"claims": claims, "conditions": {}}))
    (tmp_path / "README.md").write_text("| claim | verdict | key number | study |")
    write_index(tmp_path, ["old"])
    assert "| It is low | supported | Loss: 0.2 | [old]" in (tmp_path / "README.md").read_text()
