"""Archives and compressed files at a URL."""

import os
import tarfile
import zipfile


def test_every_wrapper_reads_as_it_does_from_a_disk(ckpt, web, fixtures):
    for name in ("old.nemo", "weights.safetensors.zst", "agent.zip", "export.pt2", "arrays.joblib"):
        path = fixtures / "wrappers" / name
        ckpt("verify", web.upload(path), path)


def test_an_archived_model_brings_its_companions_and_hides_its_secret(ckpt, web, fixtures):
    url = web.upload(fixtures / "wrappers/model.zip") + "?token=Secret"
    result = ckpt("convert", url, "out", "--to", "hf", "--json")
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors", "vocab.txt"]
    assert "only the config" not in result.stdout
    assert "Secret" not in result.stdout + ckpt("inspect", url).stdout


def test_the_other_checkpoints_in_an_archived_folder_are_verified(ckpt, web, fixtures):
    with tarfile.open("a.tar", "w") as tar:
        tar.add(fixtures / "torch/dtypes.safetensors", "my model/model.safetensors")
        tar.add(fixtures / "torch/views.pt", "my model/step #1/100%.pt")
    report = ckpt.json("verify", web.upload("a.tar") + "?token=Secret")
    assert [each["format"] for each in report["checked"]] == ["torch"]
    assert "@" not in report["checked"][0]["path"]


def test_listing_a_stored_member_fetches_little_of_it(ckpt, web):
    ckpt("save", "w.pt", "a=zeros:f32:2000x1000", "b=zeros:f32:2000x1000", "--no-sync")
    with tarfile.open("a.tar", "w") as tar, zipfile.ZipFile("a.zip", "w") as archive:
        tar.add("w.pt")
        archive.write("w.pt")
    for name in ("a.tar", "a.zip"):
        transfer = ckpt.json("inspect", web.upload(name))["transfer"]
        assert transfer["requests"] < 12
        assert transfer["bytes_read"] < 1 << 20
