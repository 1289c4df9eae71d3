"""What sweeps and studies refuse, skip and tell apart."""

from normlab.cli.grid import expand
from normlab.sweep.jobs import sweep_name


def test_sweeps_over_two_columns_of_one_file_do_not_share_a_page():
    def name(*settings):
        return sweep_name(expand(["data.path=reviews.csv", "seed=0,1", *settings]).configs)

    assert (
        name("data.column=title") != name("data.column=body") == name("data.column=body", "out=x", "jobs=3")
    )
