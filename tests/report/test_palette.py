import numpy as np
import pytest

from normlab.report.palette import COLOURS, METHOD_KEYS, colours_of, on_dark
from support import ROOT


def xyz(colour):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    return np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]) @ linear


def distance(*colours):
    """CIE 1976 colour difference: 2 can just be seen, and the default methods are 60 or more apart."""
    ratios = np.array([xyz(colour) for colour in colours]) / [0.9505, 1, 1.089]
    x, y, z = np.subtract(*np.where(ratios > 0.008856, np.cbrt(ratios), 7.787 * ratios + 16 / 116))
    return np.linalg.norm([116 * y, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("group", METHOD_KEYS)
@pytest.mark.parametrize("more", [0, 1, 200])
def test_no_two_methods_share_a_colour_however_many_there_are(group, more):
    shipped = [path.stem for path in (ROOT / "configs" / group).glob("*.yaml")]
    colours = colours_of(group, [*shipped, *(f"new{number}" for number in range(more))])
    assert len(set(colours.values())) == len(shipped) + more
    assert {name: colours[name] for name in shipped} == colours_of(group, shipped)


def test_a_method_keeps_its_colour_whatever_stands_beside_it():
    names = ["gpas", "mine", "post", "pre"]
    assert colours_of("placement", names) == {name: colours_of("placement", [name])[name] for name in names}


@pytest.mark.parametrize("theme", [str, on_dark])
def test_a_users_own_methods_stand_apart_from_every_shipped_one_and_from_each_other(theme):
    colours = colours_of("placement", ["pre", "post", "mine", "mine2", "yours"], own=["post"])
    assert colours.pop("pre") == colours_of("placement", ["pre"])["pre"]
    for own in colours.values():
        others = {*COLOURS, *colours.values()} - {own}
        assert len(others) == len(COLOURS) + 3
        assert min(distance(theme(own), theme(other)) for other in others) > 25


def test_every_line_can_be_seen_on_the_dark_theme():
    many = colours_of("placement", [f"new{number}" for number in range(100)])
    for colour in (*COLOURS, *many.values(), *colours_of("depth", list("123456789")).values()):
        assert (xyz(on_dark(colour))[1] + 0.05) / (xyz("#14181f")[1] + 0.05) > 3, colour
