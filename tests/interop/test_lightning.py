"""Real Lightning runs with the plugin, judged by runs without it."""

import os
import pickle
import threading
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning.pytorch")
package = pytest.importorskip("ckpt")
ModelCheckpoint = lightning.callbacks.ModelCheckpoint
pytestmark = [
    pytest.mark.usefixtures("ckpt"),
    pytest.mark.filterwarnings("error::ckpt.CheckpointWarning"),
]
LOSSES = [5.0, 3.0, 4.0, 1.0, 2.0, 6.0]


class Model(lightning.LightningModule):
    def __init__(self, width=8, betas=(0.9, 0.99)):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        nn = torch.nn
        self.net = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Linear(width, 1))

    def train_dataloader(self):
        rows = torch.rand(15, 4, generator=torch.Generator().manual_seed(1))
        return torch.utils.data.DataLoader(rows, batch_size=5)

    def training_step(self, batch):
        self.log("score", LOSSES[self.current_epoch])
        return (self.net(batch) - batch[:, :1]).square().mean()

    def test_step(self, batch):
        pass

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01, self.hparams.betas)
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])]


class At(lightning.Callback):
    def __init__(self, epoch, action):
        self.epoch, self.action = epoch, action

    def on_train_epoch_start(self, trainer, _module):
        if trainer.current_epoch == self.epoch:
            self.action()


def trainer_with(*callbacks, plugin=True, epochs=6, trainer=lightning.Trainer, **options):
    return trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=list(callbacks),
        plugins=[package.lightning.CheckpointIO()] if plugin else None,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


@pytest.fixture
def hold_the_saves():
    """Keeps the saves from now on pending, until `release` is called."""
    released = threading.Event()

    class Slow:
        def write(self, _data):
            assert released.wait(60)

    def hold():
        package.async_save({}, Slow(), format="pickle")

    hold.release = released.set
    yield hold
    released.set()
    package.clear_async_save_task_queue()


def weights_and_optimizer(path):
    loaded = torch.load(path, weights_only=True)
    return {key: loaded[key] for key in ("state_dict", "optimizer_states", "lr_schedulers")}


@pytest.mark.parametrize("resumes_with_plugin", [True, False])
def test_a_run_that_is_stopped_and_resumed_ends_like_an_unbroken_one(resumes_with_plugin):
    def stop():
        raise MemoryError

    trainer_with(ModelCheckpoint("unbroken", save_last=True), plugin=False).fit(Model())
    with pytest.raises(MemoryError):
        trainer_with(ModelCheckpoint("broken", save_last=True), At(3, stop)).fit(Model())
    assert sorted(os.listdir("broken")) == ["epoch=2-step=9.ckpt", "last.ckpt"]
    resumed = trainer_with(ModelCheckpoint("broken", save_last=True), plugin=resumes_with_plugin)
    resumed.fit(Model(), ckpt_path="last")
    assert sorted(os.listdir("broken")) == sorted(os.listdir("unbroken"))
    package.testing.assert_equal(
        weights_and_optimizer("unbroken/last.ckpt"), weights_and_optimizer("broken/last.ckpt")
    )
    assert Model.load_from_checkpoint("broken/last.ckpt").hparams.betas == (0.9, 0.99)


@pytest.mark.parametrize(
    "options",
    [
        {"save_top_k": 2, "save_last": True},
        {"save_top_k": 2, "save_last": "link"},
        {"save_top_k": 3, "filename": "best"},
    ],
    ids=str,
)
def test_the_same_checkpoints_are_kept(options):
    kept = []
    for folder in ("plain", "ours"):
        callback = ModelCheckpoint(folder, monitor="score", **options)
        trainer = trainer_with(callback, plugin=folder == "ours")
        trainer.fit(Model())
        trainer.test(dataloaders=[[torch.ones(1)]], ckpt_path="best", verbose=False)
        kept.append([weights_and_optimizer(path) for path in sorted(Path(folder).iterdir())])
    assert sorted(os.listdir("ours")) == sorted(os.listdir("plain"))
    package.testing.assert_equal(*kept)


def test_training_goes_on_and_nothing_is_removed_while_a_save_is_pending(hold_the_saves):
    def begin():
        package.clear_async_save_task_queue()
        hold_the_saves()

    def look():
        assert os.listdir("job") == ["epoch=0-step=3.ckpt"]
        pickle.dumps(trainer.strategy.checkpoint_io)  # As a spawning strategy does.
        hold_the_saves.release()

    trainer = trainer_with(ModelCheckpoint("job"), At(1, begin), At(5, look))
    trainer.fit(Model())
    assert os.listdir("job") == ["epoch=5-step=18.ckpt"]


def test_a_save_that_fails_stops_the_run_and_keeps_the_older_checkpoint(hold_the_saves):
    def begin():
        package.clear_async_save_task_queue()
        hold_the_saves()

    def spoil():
        os.makedirs("job/epoch=1-step=6.ckpt/in-the-way")
        hold_the_saves.release()

    with pytest.raises(package.Error, match="epoch=1-step=6"):
        trainer_with(ModelCheckpoint("job"), At(1, begin), At(2, spoil)).fit(Model())
    assert Model.load_from_checkpoint("job/epoch=0-step=3.ckpt").hparams.width == 8


def test_a_name_that_comes_again_too_soon_is_warned_of(hold_the_saves):
    hold_the_saves()
    callback = ModelCheckpoint("job", filename="{epoch}", every_n_train_steps=1, save_top_k=-1)
    with pytest.warns(package.CheckpointWarning, match="put {step} into the filename"):
        trainer_with(callback, At(1, hold_the_saves.release), epochs=2).fit(Model())


def test_a_save_after_the_fit_is_there_at_once_and_the_next_fit_is_in_the_background(
    hold_the_saves,
):
    trainer, model = trainer_with(ModelCheckpoint("job", save_top_k=-1), epochs=1), Model()
    trainer.fit(model)
    hold_the_saves()
    threading.Timer(0.1, hold_the_saves.release).start()
    trainer.save_checkpoint("final-1.ckpt")
    package.testing.assert_equal("final-1.ckpt", model.state_dict(), root="state_dict")
    plugin = trainer.strategy.checkpoint_io
    plugin.save_checkpoint({"global_step": 4}, "job/4.ckpt")
    assert [name for name, _ in plugin._saves] == ["job/4.ckpt"]
    assert plugin.load_checkpoint("job/4.ckpt") == {"global_step": 4}


def fit_as_a_rank():
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Slow:
        def write(self, _data):
            time.sleep(0.5 * os.path.exists("slow"))
            Path("slow").unlink(missing_ok=True)

    def delay_the_saves():
        if trainer.is_global_zero:
            Path("slow").touch()
            package.async_save({}, Slow(), format="pickle")

    class Launched(LightningEnvironment):
        creates_processes_externally = True

    callback, model = ModelCheckpoint("job"), Model()
    strategy = lightning.strategies.DDPStrategy(cluster_environment=Launched())
    trainer = trainer_with(callback, At(1, delay_the_saves), epochs=2, devices=2, strategy=strategy)
    trainer.fit(model)
    loaded = Model.load_from_checkpoint(callback.best_model_path)
    package.testing.assert_equal(dict(loaded.named_parameters()), dict(model.named_parameters()))
    assert os.listdir("job") == ["epoch=1-step=4.ckpt"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, autograd fails after a fork")
def test_with_ddp_the_checkpoint_is_there_for_every_rank_after_the_fit():
    # The ranks run no parallel kernel, so the threads that this process has started do no harm.
    pytest.importorskip("forked_ranks").run_ranks(2, fit_as_a_rank)


def test_lightning_under_its_other_name():
    other = pytest.importorskip("pytorch_lightning")
    trainer = trainer_with(trainer=other.Trainer)
    assert type(trainer.strategy.checkpoint_io) is package.lightning.CheckpointIO
