"""`.pt2` archives and joblib dumps, against their live producers."""

import pickle
import zipfile

import pytest


def test_a_joblib_dump_loads_in_joblib_after_a_rewrite(ckpt):
    joblib = pytest.importorskip("joblib")
    np = pytest.importorskip("numpy")
    grid = np.arange(12.0).reshape(3, 4)
    np.save("grid.npy", grid)
    values = {
        "fortran": np.asfortranarray(grid),
        "mapped": np.load("grid.npy", mmap_mode="r"),
        "labels": np.array(["cat", "horse"]),
        "objects": np.array([None, "a", 3], dtype=object),
        "records": np.array([(1, "a")], dtype=[("a", "i2"), ("b", "O")]),
        "dates": np.array(["2020-01-01"], dtype="M8[D]"),
    }
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        joblib.dump(values, "a.joblib", compress=protocol % 2, protocol=protocol)
        ckpt("convert", "a.joblib", "b.joblib", "--force", "--verify")
        loaded = joblib.load("b.joblib")
        for name, value in values.items():
            assert (loaded[name].dtype, loaded[name].tolist()) == (value.dtype, value.tolist())


def test_the_weights_of_an_exported_program_load_into_its_module(ckpt, torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    for name in ("bool", "int16", "uint32", "float16", "complex64", "float8_e5m2", "float8_e4m3fn"):
        model.register_buffer(f"as_{name}", torch.arange(5)[1:].to(getattr(torch, name)))
    torch.export.save(torch.export.export(model, (torch.ones(1, 2),)), "a.pt2")
    torch.save(model.state_dict(keep_vars=True), "expected.pt")
    ckpt("verify", "a.pt2", "expected.pt")
    ckpt("convert", "a.pt2", "a.pt")
    loaded = torch.load("a.pt", weights_only=True)
    model.load_state_dict(loaded)
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()

    # The layout of the releases that pickled the state dict.
    with zipfile.ZipFile("a.pt2") as new, zipfile.ZipFile("b.pt2", "w") as old:
        for name in new.namelist():
            if "/weights/" not in name:
                old.writestr(name, new.read(name))
        old.write("expected.pt", "a/data/weights/model.pt")
    assert set(torch.export.load("b.pt2").state_dict) == set(loaded)
    ckpt("verify", "b.pt2", "expected.pt")


def test_a_subclass_and_a_fake_tensor_in_an_exported_program(ckpt, torch):
    from torch._subclasses import FakeTensorMode
    from torch.testing._internal.two_tensor import TwoTensor

    program = torch.export.export(torch.nn.Linear(2, 2), (torch.ones(1, 2),))
    pair = TwoTensor(torch.ones(2, 2), torch.zeros(2, 2))
    program.state_dict["weight"] = torch.nn.Parameter(pair)
    with FakeTensorMode():
        program.state_dict["bias"] = torch.nn.Parameter(torch.empty(2))
    torch.export.save(program, "a.pt2", extra_files={"notes.txt": "x"})
    assert "extra/notes.txt" in ckpt("convert", "a.pt2", "a.pt").stderr
    with torch.serialization.safe_globals([TwoTensor]):
        loaded = torch.load("a.pt", weights_only=True)
    assert loaded["bias"].is_meta
    assert torch.equal(loaded["weight"].a, pair.a)
    assert torch.equal(loaded["weight"].b, pair.b)
