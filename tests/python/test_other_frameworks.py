"""TensorFlow's and Keras's files, as the package loads them."""

import shutil

import pytest
from conftest import flip_in_the_middle

np = pytest.importorskip("numpy")
package = pytest.importorskip("ckpt")
pytestmark = pytest.mark.usefixtures("ckpt")


@pytest.fixture
def repacked(fixtures):
    path = fixtures / "keras" / "repacked.h5"
    try:
        package.open(path)
    except package.Error as error:
        if "needs the module" not in str(error):
            raise
        pytest.skip("there is no module for HDF5")
    return path


def test_a_load_checks_the_crc_of_each_slice(fixtures):
    shutil.copytree(fixtures / "tensorflow" / "sharded", "sharded")
    whole = package.load("sharded/ckpt")["big"]
    assert np.array_equal(package.open("sharded/ckpt")["big"].read(), whole)
    flip_in_the_middle("sharded/ckpt.data-00001-of-00003")
    with pytest.raises(package.Error, match="CRC-32C"):
        package.load("sharded/ckpt")
    with pytest.raises(package.Error, match="CRC-32C"):
        package.open("sharded/ckpt")["big"].read()


@pytest.mark.filterwarnings("ignore")
def test_a_load_unpacks_the_chunks_of_an_hdf5_file(ckpt, repacked):
    ckpt("convert", repacked, "packed.npy", "--root", "packed")
    assert np.array_equal(package.load(repacked)["packed"], np.load("packed.npy"))
