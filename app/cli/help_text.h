#pragma once

// What each command's help ends with.
namespace ckpt::app::help {

constexpr const char* kMain = R"(Exit codes: 0 success; 1 a check failed; 2 trouble.

Locations:
  PATH, file:///PATH                 a disk
  s3://BUCKET/KEY                    set up as for the AWS CLI, or with AWS_ENDPOINT_URL
  hf://ORG/REPO[@REVISION][/PATH]    the Hugging Face Hub, with HF_TOKEN; only read
  https://HOST/PATH                  a file or an index on a web server; only read

Examples:
  ckpt inspect model.pdparams
  ckpt convert model.pdparams model/
  ckpt verify model.pdparams model/
  ckpt diff base/ tuned/
  ckpt save w.safetensors w=random:float32:3x4)";

constexpr const char* kInspect = R"(Examples:
  ckpt inspect model.pt
  ckpt inspect model/ --tree --depth 2
  ckpt inspect hf://distilbert/distilgpt2
  ckpt inspect last.ckpt --root state_dict --stats
  ckpt inspect model/ --html model.html
  ckpt inspect model.pdparams --show fc.bias)";

constexpr const char* kConvert =
    R"(The output equals the (transformed) source and loads in the target's framework, or
nothing is written.

Examples:
  ckpt convert model.pdparams model/
  ckpt convert model/ model.pt --verify
  ckpt convert s3://runs/a/last.pt s3://models/a/ --max-shard-size 5GB
  ckpt convert model.pt model.pdparams --preset torch-to-paddle --dry-run
  ckpt convert last.ckpt out/ --root state_dict --cast bf16 --max-shard-size 5GB
  ckpt convert fused.pt llama.safetensors --recipe split-qkv.json
  ckpt convert base/ merged/ --to hf --dequantize bf16 --lora adapter/
  ckpt convert model.safetensors model.pt --view-dtype uint16=bfloat16
  ckpt convert 'shard-{rank}.pt' whole.pt --ranks 4 --split '*.weight=0')";

constexpr const char* kSave = R"(Items:
  NAME=w.npy                 one array
  NAME=w.raw:float32:3x4     raw little-endian bytes
  NAME=random:float32:3x4    also zeros: and ones:; the 0-d shape is "scalar"
  NAME=CHECKPOINT            any checkpoint, nested under NAME
  CHECKPOINT                 its entries, merged at the top

Examples:
  ckpt save big.pdparams fc_0.w_0=random:float32:10x67108864
  ckpt save train.pt model=model.safetensors --set epoch=3
  ckpt save snapshot.pt --to pytext model_state=w.pt --set config_json=@config.json)";

constexpr const char* kAverage =
    R"(Floating-point tensors are summed in float64. Everything else comes from the last source.
The selection applies to each source, and the other transforms to the average.

Examples:
  ckpt average avg.pt step-100.pt step-200.pt step-300.pt --root model
  ckpt average mix.safetensors base.pt tuned.safetensors --weights 0.7,0.3
  ckpt average avg.pt --run runs/a --last 3)";

constexpr const char* kVerify =
    R"(Transforms apply to EXPECTED, so the flags of a conversion verify its output.
Given one folder, it checks every checkpoint in it, and names the files it did not.
--safe judges every global of every pickle at the paths, whatever is selected.
Exits with 1 on any difference, damage, unfinished save or unsafe file.

Examples:
  ckpt verify model.pt
  ckpt verify model.pdparams model/
  ckpt verify last.ckpt --safe --allow argparse.Namespace
  ckpt verify --each runs/ downloads/ --finite --junit report.xml
  ckpt verify --each 's3://runs/*/last.pt'
  ckpt verify ref/ new.pt --rtol 1e-5 --finite --junit report.xml
  ckpt verify model.safetensors --manifest model.manifest.json
  ckpt verify model.pdparams --roundtrip all --nonzero '*.w_0')";

constexpr const char* kDiff =
    R"(The selection, from --root to --tensors-only, applies to both sides, and the other
transforms to BEFORE. RELATIVE is the norm of the change over the norm before.
Exits with 0 if nothing differs, with 1 otherwise, and with 2 on damage.

Examples:
  ckpt diff base/ tuned/
  ckpt diff base/ tuned/ --depth 2 --html changes.html
  ckpt diff step-100.pt step-200.pt --root model --top 10
  ckpt diff fp8/ model.safetensors --dequantize bf16)";

constexpr const char* kScan =
    R"(It also takes the checkpoint-N folders of other trainers. UPDATE is the norm of the change
since the checkpoint before, over the norm of that one. Exits with 1 if there is no
checkpoint, or one that cannot be read.

Examples:
  ckpt run scan runs/a
  ckpt run scan runs/a --root model --html run.html)";

constexpr const char* kRun = R"(latest and final exit with 1, and print nothing, when there is none.

Examples:
  ckpt save --run runs/a --id 100 state.pt --metric loss=0.31 --keep-last 3
  ckpt run list runs/a
  ckpt run latest runs/a --verify
  ckpt run scan runs/a --html run.html
  ckpt run prune runs/a --keep-last 1 --keep-best 1:loss:min --dry-run)";

constexpr const char* kFormats = R"(Examples:
  ckpt formats
  ckpt formats --json)";

constexpr const char* kHelp = R"(Examples:
  ckpt help
  ckpt help convert
  ckpt help run latest)";

constexpr const char* kCompletion = R"(To complete in the shell that is running:
  source <(ckpt completion bash)
  source <(ckpt completion zsh)
  ckpt completion fish | source

Examples:
  ckpt completion bash > ~/.local/share/bash-completion/completions/ckpt
  ckpt completion fish > ~/.config/fish/completions/ckpt.fish)";

}  // namespace ckpt::app::help
