"""What a format's reader accepts can be written back, and the framework loads the result."""

import pickle
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_plain_pickle_with_torch_tensors(ckpt):
    model = torch.nn.Conv1d(1, 2, 1).to(torch.bfloat16)
    Path("a.pkl").write_bytes(pickle.dumps({"model": model, "step": 1}))
    ckpt("convert", "a.pkl", "b.pkl", "--exclude", "step", "--verify")
    again = pickle.loads(Path("b.pkl").read_bytes())["model"]
    assert isinstance(again, torch.nn.Conv1d)
    assert torch.equal(again.weight, model.weight)


def test_an_npy_and_an_npz_with_pickled_objects(ckpt):
    layers = {"conv": [np.ones(2), np.zeros(3)], "note": "text"}
    np.save("a.npy", layers)
    np.savez("a.npz", layers=layers, w=np.ones(1))
    for suffix in ("npy", "npz"):
        ckpt("convert", f"a.{suffix}", f"b.{suffix}", "--verify")
    for loaded in (
        np.load("b.npy", allow_pickle=True),
        np.load("b.npz", allow_pickle=True)["layers"],
    ):
        assert loaded.item()["note"] == "text"
        assert loaded.item()["conv"][1].tolist() == [0, 0, 0]


def test_a_paddle_file_with_a_generators_state(ckpt):
    state = np.random.RandomState(1).get_state()
    Path("a.pdopt").write_bytes(pickle.dumps({"rng": state}, 4))
    ckpt("convert", "a.pdopt", "b.pdopt", "--verify")
    generator = np.random.RandomState()
    generator.set_state(tuple(pickle.loads(Path("b.pdopt").read_bytes())["rng"]))
    assert generator.rand() == np.random.RandomState(1).rand()


def test_a_torch_file_that_was_unpacked(ckpt):
    torch.save({"w": torch.arange(4)}, "a.pt")
    zipfile.ZipFile("a.pt").extractall("unpacked")
    ckpt("convert", "unpacked/a", "b.pt")
    assert torch.load("b.pt")["w"].tolist() == [0, 1, 2, 3]


def test_a_bare_storage(ckpt):
    torch.save({"s": torch.arange(3.0).storage()}, "a.pt")
    ckpt("convert", "a.pt", "b.pt")
    assert torch.load("b.pt")["s"].tolist() == [0, 1, 2]
    assert not torch.is_tensor(torch.load("b.pt")["s"])


def test_a_view_that_is_too_large_to_read_out(ckpt):
    torch.save({"w": torch.ones(2), "mask": torch.zeros(1).expand(1 << 20, 1 << 20)}, "a.pt")
    ckpt("convert", "a.pt", "b.pt", "--verify")
    assert torch.load("b.pt")["mask"].stride() == (0, 0)
    assert "--exclude" in ckpt.error("convert", "a.pt", "b.safetensors")
    ckpt("convert", "a.pt", "b.safetensors", "--exclude", "mask")


def test_arrays_of_strings_go_only_where_they_can(ckpt):
    np.savez("a.npz", w=np.ones(2), classes=np.array(["a", "b"]))
    assert ckpt.json("convert", "a.npz", "b.pt", "--tensors-only")["dropped"] == 1
    ckpt("verify", "a.npz", "b.pt", "--tensors-only")
    assert ckpt.json("convert", "a.npz", "b.npz", "--tensors-only")["dropped"] == 0


def test_an_array_of_numpy_2s_strings(ckpt):
    Path("a.pkl").write_bytes(pickle.dumps({"w": np.ones(2), "labels": np.array(["a"], dtype="T")}))
    ckpt("convert", "a.pkl", "b.pkl", "--verify")
    assert pickle.loads(Path("b.pkl").read_bytes())["labels"].tolist() == ["a"]
    ckpt("convert", "a.pkl", "b.npz", "--exclude", "labels")


def test_a_set_of_tensors_stays_one_or_is_refused(ckpt):
    Path("a.pkl").write_bytes(pickle.dumps({"seen": {torch.ones(2)}}))
    ckpt("convert", "a.pkl", "b.pkl", "--verify")
    assert pickle.loads(Path("b.pkl").read_bytes())["seen"].pop().tolist() == [1, 1]
    assert "tensors in sets" in ckpt.error("convert", "a.pkl", "b.pdparams")
