#include "formats/common/foreign_classes.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/glob.h"

namespace ckpt {
namespace {

using Globs = std::initializer_list<std::string_view>;

bool matches_any(Globs globs, std::string_view name) {
  return std::any_of(globs.begin(), globs.end(),
                     [&](std::string_view glob) { return glob_matches(glob, name); });
}

bool is_python_helper(std::string_view name) {
  return matches_any({"collections.OrderedDict",
                      "collections.defaultdict",
                      "collections.Counter",
                      "_codecs.encode",
                      "copyreg._reconstructor",
                      "builtins.object",
                      "builtins.set",
                      "builtins.frozenset",
                      "builtins.bytes",
                      "builtins.bytearray",
                      "builtins.tuple",
                      "builtins.list",
                      "builtins.dict",
                      "builtins.int",
                      "builtins.float",
                      "builtins.complex",
                      "joblib.numpy_pickle.NumpyArrayWrapper",
                      "numpy.memmap",
                      "numpy.ndarray",
                      "numpy.dtype",
                      "numpy.core.multiarray._reconstruct",
                      "numpy.core.multiarray.scalar",
                      "numpy.core.numeric._frombuffer"},
                     name);
}

bool is_torch_helper(std::string_view module, std::string_view name) {
  if (module == "torch" || module == "torch.cuda") {
    return dtype_named(name) ||
           matches_any({"*Storage", "*Tensor", "Size", "device", "strided", "per_tensor_affine",
                        "per_channel_affine", "per_channel_affine_float_qparams"},
                       name);
  }
  return matches_any(
      {"torch._utils _rebuild_*", "torch._tensor _rebuild_*", "torch.tensor _rebuild_*",
       "torch.storage *Storage", "torch.storage _load_from_bytes", "torch.nn.parameter Parameter",
       "torch.serialization _get_layout", "torch.jit._pickle build_*list",
       "torch.jit._pickle restore_type_tag"},
      fmt::format("{} {}", module, name));
}

bool is_helper(const Graph& graph, Value symbol, Framework framework) {
  // A dotted name walks through attributes, and can get anywhere from any module.
  if (graph.symbol_name(symbol).find('.') != std::string_view::npos) return false;
  const std::string name = graph.dotted_name(symbol);
  if (is_python_helper(name)) return true;
  if (framework == Framework::paddle)
    return name == "paddle.framework.io_utils._reconstruct_dense_tensor_data";
  if (framework == Framework::oneflow) {
    return matches_any(
        {"oneflow.Tensor", "oneflow.nn.Parameter", "oneflow.Size", "oneflow._oneflow_internal.*"},
        name);
  }
  return framework != Framework::numpy &&
         is_torch_helper(graph.symbol_module(symbol), graph.symbol_name(symbol));
}

bool runs_code(std::string_view name) {
  // The constructors of NumPy's random generators.
  if (name.substr(0, name.rfind('.')) == "numpy.random._pickle") return false;
  for (const std::string_view part : split(name.substr(0, name.rfind('.')), '.')) {
    if (matches_any(
            {"os",     "posix",   "nt",        "sys",         "subprocess",   "commands",
             "pty",    "runpy",   "importlib", "socket",      "shutil",       "ctypes",
             "pickle", "_pickle", "marshal",   "webbrowser",  "pdb",          "bdb",
             "timeit", "pip",     "dill",      "cloudpickle", "__builtins__", "__globals__"},
            part)) {
      return true;
    }
  }
  return matches_any({"builtins.eval",
                      "builtins.exec",
                      "builtins.execfile",
                      "builtins.compile",
                      "builtins.open",
                      "builtins.__import__",
                      "builtins.apply",
                      "builtins.getattr",
                      "builtins.setattr",
                      "builtins.breakpoint",
                      "*operator.attrgetter",
                      "*operator.methodcaller",
                      "code.*",
                      "types.CodeType",
                      "types.FunctionType",
                      "urllib.*",
                      "requests.*",
                      "http.*",
                      "asyncio.*",
                      "*io.open",
                      "*io.FileIO",
                      "torch.load",
                      "torch.serialization.load",
                      "torch.hub.*",
                      "numpy.load",
                      "numpy.testing.*"},
                     name);
}

}  // namespace

void list_foreign_classes(Contents& contents, Framework framework) {
  const Graph& graph = contents.graph;
  // Paddle spells some tensors with `eval`, and Python inner classes with `getattr`. Those calls
  // have been lifted, so either one is harmless if nothing refers to it any more.
  const auto is_spelling = [&](Value value) {
    return graph.is_symbol(value, "builtins", "getattr") ||
           (framework == Framework::paddle && graph.is_symbol(value, "builtins", "eval"));
  };
  std::set<std::string> names(contents.foreign_classes.begin(), contents.foreign_classes.end());
  graph.for_each_node([&](Value value) {
    if (graph.is(value, Kind::symbol) && !is_spelling(value) &&
        !is_helper(graph, value, framework)) {
      names.insert(graph.dotted_name(value));
    }
    for (const Value item : graph.items(value)) {
      if (is_spelling(item)) names.insert(graph.dotted_name(item));
    }
  });
  contents.foreign_classes.assign(names.begin(), names.end());
  for (const std::string& name : names) {
    if (!runs_code(name)) continue;
    contents.warn("runs-code", name,
                  fmt::format("loading this file in Python would use {}, which can run any code",
                              quote(name)));
  }
}

}  // namespace ckpt
