"""A decision reaches the label files, and nothing that happens to the folder loses it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from bghr_jax import geometry, refining
from bghr_jax.commands import main
from bghr_jax.data.output.decisions import DECISIONS, Decision
from bghr_jax.data.output.proposals import PROPOSALS
from bghr_jax.data.reading import distinct_samples, read_dataset
from bghr_jax.errors import InputError
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.reviewing.label_files import reviewing
from bghr_jax.reviewing.session import Change, Filter, Session
from tests.data.label_files import lay_out
from tests.data.tool_exports import EXPORTS


def refine(*options):
    return main(["refine", "--data", "set", "--out", "out", *options])


def exact_boxes(folder="out"):
    """Those that `train` would take for a person's."""
    objects = [s.objects for s in distinct_samples(read_dataset(folder).splits.values())]
    return geometry.quad_to_box(np.concatenate([o.quads[o.exact] for o in objects]))


def assert_exact(expected):
    found = exact_boxes()
    assert len(found) == len(expected)
    assert all(host_iou(found, np.array([box])).max() > 0.995 for box in expected)


def decide_some(session):
    """Accepts, corrects, keeps horizontal and skips a box, and returns the first three's shapes."""
    proposals, first = session.proposals, int(session.proposals.starts[1])
    turned = proposals.boxes[first + 1] + [0, 0, 0, 0, 0.4]
    upright = geometry.hbox_to_box(proposals.hboxes[first + 2])
    decided = {
        0: Decision("accepted", tuple(proposals.boxes[0].tolist())),
        first + 1: Decision("corrected", tuple(turned.tolist())),
        first + 2: Decision("corrected", tuple(upright.tolist())),
        1: Decision("skipped", tuple(proposals.boxes[1].tolist())),
    }
    assert session.decide(Change(box, None, one) for box, one in decided.items()) == []
    return [decision.box for decision in decided.values()][:3]


def undo_all(session):
    entries = session.decisions.entries.items()
    assert session.decide([Change(box, entry.decision, None) for box, entry in entries]) == []


def label_files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.txt")}


def test_the_labels_show_decisions_and_undoing_restores_them(out):
    before, given = label_files(out), label_files("set")
    with reviewing(out) as (session, _):
        decided = decide_some(session)
    assert_exact(decided)
    with reviewing(out) as (session, _):
        assert session.count(Filter("reviewed")) == 3 and session.count(Filter("skipped")) == 1
        undo_all(session)
    assert label_files(out) == before and label_files("set") == given


def test_a_second_refine_keeps_decisions_through_changes_to_the_set(out, capsys):
    with reviewing(out) as (session, _):
        decided, first_proposal = decide_some(session), session.proposals.boxes[0]
    labels = Path("set/labelTxt/2.txt")
    rows = labels.read_text(encoding="utf-8").splitlines(keepends=True)
    rounded = [" ".join([*(str(round(float(v))) for v in r.split()[:8]), "van\n"]) for r in rows]
    labels.write_text("".join(reversed(rounded[:2] + rounded[3:])))  # the third label goes
    assert refine("--format", "coco") == 0
    assert_exact(decided[:2])
    assert "1 decisions" in capsys.readouterr().err

    labels.write_text("".join(rows), encoding="utf-8")
    assert refine("--format", "yolo-obb", "--horizontal") == 0
    assert_exact(decided)
    with reviewing(out) as (session, _):
        assert (session.proposals.boxes[0] == first_proposal).all()
        undo_all(session)
    assert_exact([])


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export.__name__)
def test_decisions_reach_each_tools_own_files(export, tmp_path, monkeypatch):
    def search(samples, *_):
        for index, sample in enumerate(samples):
            boxes = geometry.hbox_to_box(sample.objects.hboxes) + np.array([0, 0, 0, 0, 0.1])
            yield {index: refining.Refined(boxes, np.where(sample.objects.ignore, 0, 0.6))}

    monkeypatch.setattr(refining, "learn_classes", lambda *_, **__: {})
    monkeypatch.setattr(refining, "stream_samples", search)
    monkeypatch.chdir(tmp_path)
    lay_out(
        Path("set"), export(np.array([[10.0, 10, 50, 30], [70, 20, 90, 60], [120, 9, 160, 50]]))
    )
    assert refine() == 0
    with reviewing(Path("out")) as (session, _):
        boxes = session.sheet(Filter(), 9).boxes[1:]  # with a mask last, if the format has them
        shapes = [
            tuple(shape) for shape in (session.proposals.boxes[boxes] * [1, 1, 1, 0.8, 3]).tolist()
        ]
        decided = (Decision("corrected", shape) for shape in shapes)
        session.decide(Change(box, None, one) for box, one in zip(boxes, decided, strict=True))
    assert_exact(shapes)
    assert refine() == 0
    assert_exact(shapes)
    with reviewing(Path("out")) as (session, _):
        undo_all(session)
    assert_exact([])


def test_a_set_that_is_wholly_reviewed_can_be_refined_again(out):
    with reviewing(out) as (session, _):
        boxes = session.proposals.boxes.tolist()
        session.decide(Change(i, None, Decision("accepted", tuple(b))) for i, b in enumerate(boxes))
    assert refine() == 0
    assert_exact(boxes)


def test_the_next_command_finishes_what_a_killed_server_left(out):
    decided = decide_some(Session(out))  # which writes no labels
    with (out / DECISIONS).open("ab") as file:
        file.write(b'\n{"cut short": [7, ')
    assert_exact([])
    assert main(["check", "--data", "out/data.yaml"]) == 0
    assert_exact(decided)


def test_a_label_file_that_was_edited_by_hand_is_kept_and_named(out):
    edited = out / "labelTxt/2.txt"
    text = edited.read_bytes()
    edited.write_bytes(text.partition(b"\n")[2])
    with pytest.raises(InputError, match=r"2\.txt"), reviewing(out) as (session, _):
        decided = decide_some(session)
    assert edited.read_bytes() == text.partition(b"\n")[2]
    edited.write_bytes(text)
    assert_exact(decided[:1])
    with reviewing(out):
        pass
    assert_exact(decided)


def test_a_stale_change_is_refused_and_a_repeated_one_is_not(out):
    session = Session(out)
    ours, theirs = (Decision("corrected", (9.0, 9.0, 8.0, 4.0, angle)) for angle in (0.1, 0.2))
    assert session.decide([Change(0, None, theirs)]) == []
    for _ in range(2):
        assert session.decide([Change(0, None, ours), Change(1, None, ours)]) == [0]
    again = Session(out).decisions
    assert [again.get(0), again.get(1), session.history] == [theirs, ours, [0, 1]]


def test_sheets_go_through_each_matching_box_once_from_the_least_confident(out):
    session = Session(out)
    proposals = session.proposals

    def boxes_of(filter):
        boxes, cursor = session.sheet(filter, 3)
        while cursor is not None:
            more, cursor = session.sheet(filter, 3, cursor)
            boxes += more
        return boxes

    order = np.argsort(proposals.confidence, kind="stable")
    assert boxes_of(Filter()) == order.tolist() != boxes_of(Filter("random"))
    assert sorted(boxes_of(Filter("random"))) == sorted(order)
    assert boxes_of(Filter(label=1)) == order[proposals.labels[order] == 1].tolist()
    [image] = [i for i, image in enumerate(proposals.images) if "<b>" in image.name]
    own = order[proposals.owners[order] == image].tolist()
    assert boxes_of(Filter(text="<B>")) == boxes_of(Filter(image=image)) == own


def test_a_folder_that_cannot_be_reviewed_says_why(out, capsys):
    def error(folder):
        assert main(["review", str(folder), "--no-browser"]) == 2
        return capsys.readouterr().err

    assert "bghr refine" in error("set") and not list(Path("set").glob(".*"))
    assert "nowhere" in error("nowhere") and not Path("nowhere").exists()
    with reviewing(out):
        assert "another process" in error(out)
        assert refine() == 2 and "bghr review" in capsys.readouterr().err
    (out / DECISIONS).write_text('{"a": [1],}')
    assert f"{DECISIONS}:1: must be" in error(out)
    shutil.copyfile(out / "data.yaml", out / PROPOSALS)
    assert "cannot be read" in error(out)
