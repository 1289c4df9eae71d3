"""Each name has one meaning."""

import ast
import json
from collections import defaultdict

from normlab.runs.summary import Summary
from support import ROOT


def test_no_class_shares_its_name_with_another_or_with_an_alias():
    classes, aliases = defaultdict(list), defaultdict(list)
    for path in (ROOT / "src" / "normlab").rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                classes[node.name].append(path.name)
        for node in tree.body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                aliases[node.targets[0].id].append(path.name)
    places = {name: sorted(files + aliases[name]) for name, files in classes.items()}
    shared = {name: files for name, files in places.items() if len(files) > 1}
    assert shared == {"ProbeCallback": ["lightning.py", "transformers.py"]}


def test_every_key_of_a_stored_summary_has_a_type():
    summaries = (ROOT / "tests" / "stored").rglob("summary.json")
    keys = {key for path in summaries for key in json.loads(path.read_bytes())}
    assert "status" in keys and keys <= Summary.__annotations__.keys()
