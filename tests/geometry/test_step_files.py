"""STEP files, written here as a faceted tetrahedron."""

import pytest

from robot_adb import InputError
from robot_adb.geometry.meshes import read_part_triangles
from robot_adb.geometry.solids import create_solid

VERTICES = [(0, 0, 0), (6, 0, 0), (0, 6, 0), (0, 0, 6)]
# Each face's vertex indices and outward normal.
FACES = [((0, 2, 1), (0, 0, -1)), ((0, 1, 3), (0, -1, 0)), ((0, 3, 2), (-1, 0, 0)), ((1, 2, 3), (1, 1, 1))]
HEADER = """ISO-10303-21;
HEADER;
FILE_DESCRIPTION((''),'2;1');
FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));
ENDSEC;
DATA;
#1=APPLICATION_CONTEXT('');
#2=PRODUCT_CONTEXT('',#1,'mechanical');
#3=PRODUCT('part','part','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3);
#5=PRODUCT_DEFINITION_CONTEXT('',#1,'design');
#6=PRODUCT_DEFINITION('','',#4,#5);
#7=PRODUCT_DEFINITION_SHAPE('','',#6);
#8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);
#9=FACETED_BREP_SHAPE_REPRESENTATION('',(#12),#10);
#10=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#11))REPRESENTATION_CONTEXT('',''));
#11=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.{prefix}.,.METRE.));
#12=FACETED_BREP('',#13);
#13=CLOSED_SHELL('',(#100,#200,#300,#400));
"""


def create_step_text(unit_prefix):
    lines = [f"#{20 + i}=CARTESIAN_POINT('',({x}.,{y}.,{z}.));" for i, (x, y, z) in enumerate(VERTICES)]
    for index, ((a, b, c), (x, y, z)) in enumerate(FACES):
        n = 100 * (index + 1)
        lines += [
            f"#{n}=FACE_SURFACE('',(#{n + 1}),#{n + 3},.T.);",
            f"#{n + 1}=FACE_OUTER_BOUND('',#{n + 2},.T.);",
            f"#{n + 2}=POLY_LOOP('',(#{20 + a},#{20 + b},#{20 + c}));",
            f"#{n + 3}=PLANE('',#{n + 4});",
            f"#{n + 4}=AXIS2_PLACEMENT_3D('',#{20 + a},#{n + 5},$);",
            f"#{n + 5}=DIRECTION('',({x}.,{y}.,{z}.));",
        ]
    return HEADER.format(prefix=unit_prefix) + "\n".join([*lines, "ENDSEC;", "END-ISO-10303-21;", ""])


@pytest.mark.parametrize(("unit_prefix", "metres"), [("MILLI", 0.001), ("CENTI", 0.01)])
def test_step_file_keeps_its_unit_and_axes(tmp_path, unit_prefix, metres):
    (path := tmp_path / "part.step").write_text(create_step_text(unit_prefix))
    solid = create_solid(read_part_triangles(path, 1.0, "scene.peg"), path)
    assert solid.bounding_box() == pytest.approx((0, 0, 0, *[6 * metres] * 3), abs=1e-7)
    assert solid.volume() == pytest.approx(36 * metres**3, rel=1e-5)


def test_truncated_step_file_is_refused(tmp_path):
    (path := tmp_path / "part.step").write_text(create_step_text("MILLI")[:500])
    with pytest.raises(InputError, match=r"part\.step.* truncated"):
        read_part_triangles(path, 1.0, "scene.peg")
