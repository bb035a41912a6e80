"""Files that are too large or too many for fixtures, from TensorFlow, Keras and h5py themselves."""

import os

import pytest

np = pytest.importorskip("numpy")


def numbers(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def require_equal(ckpt, path, arrays):
    ckpt.bounded("convert", path, "out.npz", "--force", "--tensors-only", tensors=len(arrays))
    with np.load("out.npz") as found:
        assert sorted(found) == sorted(arrays)
        for name, array in arrays.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


def test_slices_along_several_axes_and_far_from_the_start(ckpt):
    tf = pytest.importorskip("tensorflow")
    arrays = {"long": numbers(1_200_000), "box": numbers(3, 301, 499)}
    variables = {name: tf.Variable(array) for name, array in arrays.items()}
    policy = tf.train.experimental.MaxShardSizePolicy(500_001)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(**variables, text=tf.Variable("x" * 2_000_000)).write("./ckpt", options)
    require_equal(ckpt, "ckpt", arrays)
    assert ckpt.json("verify", "ckpt")["checksummed"]


def test_an_index_of_several_blocks(ckpt):
    tf = pytest.importorskip("tensorflow")
    arrays = {f"{index}{'w' * 900}": np.int32([index]) for index in range(700)}
    specs = [""] * len(arrays)
    tf.raw_ops.SaveV2(
        prefix="./ckpt",
        tensor_names=list(arrays),
        shape_and_slices=specs,
        tensors=list(arrays.values()),
    )
    require_equal(ckpt, "ckpt", arrays)


def test_a_keras_model_with_a_vocabulary_and_a_lambda_as_zip_and_folder(ckpt):
    keras = pytest.importorskip("keras")
    layers = [keras.layers.Dense(2) for _ in range(11)]
    inner = keras.Sequential([keras.layers.Lambda(lambda x: x), *layers])
    lookup = keras.layers.StringLookup(output_mode="multi_hot")
    lookup.adapt(["a", "b"])
    model = keras.Sequential([keras.Input((1,), dtype="string"), lookup, inner])
    arrays = {
        f"layers.sequential.layers.dense{f'_{index}' if index else ''}.vars.{slot}": weight
        for index, layer in enumerate(layers)
        for slot, weight in enumerate(layer.get_weights())
    }
    model.save("model.keras")
    model.save(os.path.abspath("folder"), zipped=False)  # With a relative path, Keras loses assets.
    for path in ("model.keras", "folder"):
        require_equal(ckpt, path, arrays)
        assert list(ckpt.tensors(path)) == list(arrays)
        report = ckpt.json("inspect", path)
        assert report["foreign_classes"] == ["keras.layers.Lambda"]
        assert {each["kind"] for each in report["warnings"]} == {"assets-not-read", "runs-code"}


@pytest.mark.parametrize("libver", ["earliest", "v110"])
def test_chunks_of_every_shape_and_large_groups(ckpt, libver):
    h5py = pytest.importorskip("h5py")
    whole = numbers(1201, 1003)
    chunks = {"auto": True, "tall": (1201, 3), "tiny": (20, 20), "one": whole.shape}
    arrays = dict.fromkeys(chunks, whole) | {f"g.{i}": np.float32(i) for i in range(600)}
    with h5py.File("a.h5", "w", libver=(libver, "v110"), userblock_size=512) as file:
        for name, array in arrays.items():
            packing = {"compression": 1, "shuffle": True} if name in ("auto", "one") else {}
            file.create_dataset(
                name.replace(".", "/"), data=array, chunks=chunks.get(name), **packing
            )
        for index in range(20):
            file.attrs[f"layer_names{index}"] = [f"layer {index}"]
        words = [f"word {index}" for index in range(3000)]
        file.create_dataset("words", data=words, chunks=(7,), compression=1)
    ckpt("convert", "--from", "keras", "a.h5", "a.pt")
    require_equal(ckpt, "a.pt", arrays)
    assert "word 2999" in ckpt("inspect", "a.pt", "--show", "words.2999").stdout
