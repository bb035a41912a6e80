"""TensorFlow's and Keras's files on a web server, which has no listing."""

import pytest


@pytest.mark.parametrize(
    "path",
    [
        "tensorflow/sharded/ckpt",
        "tensorflow/training/ckpt-1.index",
        "keras/model.keras",
        "keras/repacked.h5",
        "keras/sharded/model.weights.json",
    ],
)
def test_it_reads_as_from_the_disk_in_few_requests(ckpt, fixtures, web, path):
    if "needs the module" in ckpt("inspect", fixtures / path, code=None).stderr:
        pytest.skip("there is no module for HDF5")
    web.upload(fixtures / path.split("/")[0])
    ckpt("verify", f"{web.url}/{path}", fixtures / path)
    assert len(web.requests) <= 16
