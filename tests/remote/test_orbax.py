"""Orbax's folders and Flax's files in a bucket."""

import pytest


@pytest.mark.parametrize(
    "name",
    ["orbax/run", "orbax/zarr3", "orbax/raw-zarr3", "orbax-0.4/run", "flax/checkpoint_1000"],
)
def test_it_reads_as_on_a_disk(ckpt, s3, fixtures, name):
    url = s3.upload(fixtures / name, name)
    assert ckpt.json("inspect", url)["transfer"]["requests"] <= 30
    ckpt("verify", fixtures / name, url)
