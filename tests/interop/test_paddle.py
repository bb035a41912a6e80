import functools
import os
import pickle
import shutil

import nested
import pytest

np = pytest.importorskip("numpy")
paddle = pytest.importorskip("paddle")

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "float16", "bfloat16", "float32"]
DTYPES += ["float64", "complex64", "complex128"]


def typed_tensors():
    tensors = {name: (paddle.rand([3, 50]) * 100).astype(name) for name in DTYPES}
    return {**tensors, "scalar": paddle.to_tensor(1.5), "empty": paddle.zeros([0, 3])}


def same_leaf(actual, expected):
    if isinstance(expected, paddle.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.numpy().tobytes() == expected.numpy().tobytes()
    else:
        assert type(actual) is type(expected)
        assert np.array_equal(actual, expected)


assert_same = functools.partial(nested.assert_same, same_leaf=same_leaf)


@pytest.fixture
def static_mode():
    paddle.enable_static()
    with paddle.static.scope_guard(paddle.static.Scope()):
        yield
    paddle.disable_static()


@pytest.mark.parametrize("written", [2, 3, 4])
@pytest.mark.parametrize("read", [2, 3, 4])
def test_every_dtype_both_ways(ckpt, read, written):
    state = typed_tensors()
    paddle.save(state, "a.pdparams", protocol=read)
    assert ckpt.tensors("a.pdparams") == {
        name: (str(tensor.dtype).split(".")[1], tensor.shape) for name, tensor in state.items()
    }
    ckpt("convert", "a.pdparams", "b.pt")
    ckpt("convert", "b.pt", "c.pdparams", "--protocol", written)
    assert_same(paddle.load("c.pdparams"), state)


@pytest.mark.parametrize("protocol", [2, 4])
def test_nested_values_and_names_survive(ckpt, protocol):
    tensors = typed_tensors()
    state = {"epoch": 3, "all": tensors, "mixed": [tensors["int8"], (0.5, None)], 7: np.ones(2)}
    paddle.save(state, "a.pdparams", protocol=protocol)
    ckpt("convert", "a.pdparams", "b.pdparams", "--protocol", protocol)
    loaded = paddle.load("b.pdparams")
    assert_same(loaded, state)
    assert loaded["all"]["int8"].name == tensors["int8"].name


def test_a_pair_of_a_string_and_a_tensor_stays_a_pair(ckpt):
    with open("a.pkl", "wb") as file:
        pickle.dump({"pair": ("label", np.ones(2))}, file)
    ckpt("convert", "a.pkl", "b.pdparams", "--verify")
    assert_same(paddle.load("b.pdparams"), {"pair": ["label", paddle.ones([2], "float64")]})


def test_a_model_and_its_optimizer_resume(ckpt):
    def make():
        with paddle.utils.unique_name.guard():
            model = paddle.nn.Linear(3, 2)
            schedule = paddle.optimizer.lr.StepDecay(0.1, step_size=1)
            return model, paddle.optimizer.Adam(schedule, parameters=model.parameters())

    def step(model, optimizer):
        with paddle.utils.unique_name.guard():
            (model(paddle.ones([1, 3])) ** 2).sum().backward()
            optimizer.step()
            optimizer.clear_grad()

    model, optimizer = make()
    step(model, optimizer)
    paddle.save(model.state_dict(), "a.pdparams")
    paddle.save(optimizer.state_dict(), "a.pdopt")
    ckpt("convert", "a.pdparams", "b.pdparams")
    ckpt("convert", "a.pdopt", "b.safetensors")
    ckpt("convert", "b.safetensors", "b.pdopt")
    table = "StructuredToParameterName@@"
    assert paddle.load("b.pdparams", keep_name_table=True)[table]["weight"] == model.weight.name

    resumed, resumed_optimizer = make()
    resumed.set_state_dict(paddle.load("b.pdparams"))
    resumed_optimizer.set_state_dict(paddle.load("b.pdopt"))
    step(model, optimizer)
    step(resumed, resumed_optimizer)
    assert_same(resumed.state_dict(), model.state_dict())


def test_edited_weights_load_beside_the_old_program(ckpt):
    model = paddle.nn.Sequential(*(paddle.nn.Linear(2, 2) for _ in range(12)))
    paddle.jit.save(model, "jit/model", [paddle.static.InputSpec([None, 2])])
    paddle.save(model.state_dict(), "named.pdparams")
    ckpt("verify", "jit/model.pdiparams", "named.pdparams", "--paddle-names", "internal")

    model[10].weight.set_value(paddle.rand([2, 2]))
    paddle.save(model.state_dict(), "edited.pdparams")
    ckpt("convert", "edited.pdparams", "jit/model.pdiparams", "--force", "--verify")
    inputs = paddle.rand([1, 2])
    np.testing.assert_allclose(paddle.jit.load("jit/model")(inputs), model(inputs), rtol=1e-5)

    ckpt("convert", "jit/model", "copy/model.pdiparams")
    np.testing.assert_allclose(paddle.jit.load("copy/model")(inputs), model(inputs), rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_records_both_ways(ckpt, dtype):
    tensor = typed_tensors()[dtype]
    paddle.save(tensor, "theirs", use_binary_format=True)
    paddle.save(tensor, "pickled.pdtensor")
    ckpt("verify", "theirs", "pickled.pdtensor")
    ours = ckpt("convert", "theirs", "-", "--to", "paddle-binary", input=b"").stdout
    with open("theirs", "rb") as file:
        assert ours == file.read()


@pytest.mark.usefixtures("large_disk")
def test_slices_both_ways(ckpt):
    array = np.random.default_rng(0).integers(0, 1 << 62, (3, 45_000_000))
    paddle.save({"w": paddle.to_tensor(array)}, "theirs.pdparams", protocol=3)
    assert len(ckpt.tensors("theirs.pdparams", "--from", "pickle")) == 2
    ckpt.bounded("convert", "theirs.pdparams", "ours.pdparams", "--protocol", 3)
    assert len(ckpt.tensors("ours.pdparams", "--from", "pickle")) == 2
    assert np.array_equal(paddle.load("ours.pdparams", return_numpy=True)["w"], array)


def static_program(width, optimizer=None):
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        output = paddle.static.nn.fc(paddle.static.data("x", [None, 10]), width, bias_attr=False)
        if optimizer is not None:
            optimizer.minimize(output.sum())
    paddle.static.Executor().run(startup)
    return program


def variable(name):
    return paddle.static.global_scope().find_var(name).get_tensor()


@pytest.mark.usefixtures("static_mode")
def test_a_static_pair_with_optimizer_state(ckpt):
    program = static_program(4, paddle.optimizer.Adam())
    paddle.static.save(program, "a")
    ckpt("convert", "a", "b.npz")
    flags = ["--to", "paddle-static", "--program", "a.json"]
    ckpt("convert", "b.npz", "c", *flags, "--optimizer", "*.w_0_*", "--optimizer", "learning*")
    ckpt("verify", "a.pdopt", "c.pdopt")
    paddle.static.load(program, "c")
    expected = paddle.static.load_program_state("a")
    assert_same(
        *({k: s[k] for k in expected} for s in (paddle.static.load_program_state("c"), expected))
    )


@pytest.mark.usefixtures("static_mode", "large_disk")
def test_paddles_own_large_test_through_a_oneflow_folder(ckpt):
    program = static_program(1 << 26)
    paddle.static.save(program, "theirs/model")
    [(name, (_, shape))] = ckpt.tensors("theirs/model").items()
    assert shape == [10, 1 << 26]
    original = np.array(variable(name))
    assert original.any()

    ckpt.bounded("convert", "theirs/model", "folder/")
    shutil.rmtree("theirs")
    ckpt.bounded("convert", "folder/", "ours/model", "--to", "paddle-static")
    assert sorted(os.listdir("ours")) == ["model.pdopt", "model.pdparams"]

    def by_program_state():
        paddle.static.set_program_state(program, paddle.static.load_program_state("ours/model"))

    for restore in (lambda: paddle.static.load(program, "ours/model"), by_program_state):
        variable(name).set(np.zeros(shape, "f4"), paddle.CPUPlace())
        restore()
        assert np.array_equal(np.array(variable(name)), original)
