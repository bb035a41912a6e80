#include "formats/model_folder/writing.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ckpt/files.h"
#include "formats/common/shards/shards.h"
#include "formats/model_folder/companions.h"
#include "formats/model_folder/config_update.h"
#include "formats/model_folder/fit.h"
#include "formats/safetensors/format.h"
#include "storage/path.h"
#include "storage/text_file.h"
#include "storage/url_text.h"

namespace ckpt {
namespace {

// A file that nothing has changed keeps its bytes, unless Python would stumble over its encoding.
PlannedBytes config_bytes(const Folder& folder, std::string_view file, const ModelConfig& config) {
  const std::string edited = config.text();
  const std::string old = read_text(*folder.open(file));
  return PlannedBytes(ModelConfig(config.path(), old).text() == edited ? old : edited);
}

OutputPlan weights_of(const Model& model, const WriteRequest& request) {
  Contents flat = model.contents;
  flat.root = flat.graph.add_dict();
  for (const Named& each : model.tensors) flat.graph.insert(flat.root, each.name, each.value);
  // Each loader refuses the label of the other framework.
  std::erase_if(flat.metadata, [](const auto& pair) { return pair.first == "format"; });
  const std::string label = model.library == Library::paddlenlp ? "np" : "pt";
  flat.metadata.emplace_back("format", label);
  if (const auto own = request.options.metadata.find("format");
      own != request.options.metadata.end() && own->second != label) {
    request.warnings.push_back({"format-label", "",
                                fmt::format("{} may refuse weights whose format is not '{}'",
                                            name_of(model.library), label)});
  }
  Format format = safetensors_format();
  format.model_file = safetensors_file_of(model.library);
  OutputPlan files = write_sharded(flat, format, request);
  if (model.library == Library::peft && files.size() > 1)
    fail_usage("PEFT loads an adapter only from one file",
               Remedy{"leave out", {Option::max_shard_size}, ""});
  return files;
}

class FolderWriter {
 public:
  FolderWriter(const Contents& contents, const WriteRequest& request)
      : contents_(contents),
        request_(request),
        folder_(require_model_folder(contents)),
        companions_(folder_) {}

  OutputPlan run() && {
    std::vector<Named> tensors = named_tensors(contents_.graph, contents_.root);
    if (is_pipeline(*folder_)) {
      add_pipeline(tensors);
    } else {
      add_model("", std::move(tensors), request_.options.config);
    }
    if (const std::vector<std::string>& left = companions_.left_behind(); !left.empty()) {
      request_.warnings.push_back(
          {"left-behind", folder_->path_of(left[0]),
           fmt::format("not copied from {}: {}", quote(folder_->path()), quote_some(left, 50))});
    }
    if (store_kind(folder_->path()) == StoreKind::web && folder_ != contents_.archived_folder) {
      request_.warnings.push_back(make_warning(
          "left-behind", without_secrets(folder_->path()),
          say("only the config is copied from {}, since a web server does not list the other files",
              quote(folder_->path()))));
    }
    OutputPlan plan = std::move(companions_.files());
    std::ranges::move(own_files_, std::back_inserter(plan));
    return plan;
  }

 private:
  void add_model(const std::string& below, std::vector<Named> tensors, TextPairs settings) {
    const auto path_of = [&](const std::string& file) {
      return below.empty() ? file : join_path(below, file);
    };
    Model model = describe_model(contents_, std::move(tensors),
                                 below.empty() ? folder_ : folder_->child(below),
                                 std::move(settings), request_.warnings);
    require_loadable(model);
    const OriginalWeights original = original_weights(model);
    update_config(model, original, request_.warnings);
    warn_of_misfits(model, original, request_.warnings);

    std::set<std::string> settled(original.files.begin(), original.files.end());
    settled.insert(model.config_file);
    // With these beside it, a loader would look for an adapter, components or quantized weights.
    std::vector<std::string> misleading =
        has_quantized_tensors(model) ? std::vector<std::string>() : quantizer_files();
    misleading.emplace_back(kAdapterConfig);
    misleading.emplace_back(kPipelineIndex);
    for (const std::string& file : misleading) {
      if (folder_->has_file(path_of(file)) && settled.insert(file).second)
        companions_.leave(path_of(file));
    }
    companions_.take_from(below, settled);
    own_files_.push_back(
        {path_of(model.config_file), config_bytes(*model.folder, model.config_file, model.config)});
    for (PlannedFile& file : weights_of(model, request_))
      own_files_.push_back({path_of(file.path), std::move(file.bytes)});
  }

  void add_pipeline(const std::vector<Named>& tensors) {
    ModelConfig index = read_config(*folder_, kPipelineIndex);
    std::map<std::string, TextPairs> settings;  // By component. The index has those of none.
    for (const auto& [key, text] : request_.options.config) {
      const std::size_t dot = key.find('.');
      const bool is_within = dot != std::string::npos && dot > 0;
      settings[is_within ? key.substr(0, dot) : ""].emplace_back(
          is_within ? key.substr(dot + 1) : key, text);
    }
    std::set<std::string> settled = {std::string(kPipelineIndex)};
    const std::vector<Component> before = components_in(index.graph(), index.root());
    apply_settings(index, settings[""], request_.warnings);
    settings.erase("");

    const std::vector<Component> components = components_in(index.graph(), index.root());
    std::map<std::string, std::vector<Named>> shares = divide(tensors, components);
    for (const Component& component : components) {
      const std::string& name = component.name;
      settled.insert(name);
      if (folder_->type(name) != PathType::folder) fail_lacking(name, "folder");
      if (shares.contains(name)) {
        add_model(name, std::move(shares[name]), std::move(settings[name]));
        settings.erase(name);
      } else if (component.may_have_weights && folder_->child(name)->has_file(kModelConfig)) {
        fail_lacking(name, "weights");
      } else {
        companions_.take_from(name, {});
      }
    }
    if (!settings.empty()) {
      fail_usage("{} names {}, which is no component with weights", Option::config,
                 quote(settings.begin()->first));
    }
    for (const Component& dropped : before) {
      if (settled.insert(dropped.name).second && folder_->type(dropped.name) != PathType::missing)
        companions_.leave(dropped.name);
    }
    companions_.take_from("", settled);
    own_files_.push_back(
        {std::string(kPipelineIndex), config_bytes(*folder_, kPipelineIndex, index)});
  }

  [[noreturn]] static void fail_lacking(const std::string& component, std::string_view what) {
    fail_unsupported("the pipeline's component {} would have no {}", quote(component), what,
                     use({{Option::config, fmt::format("'{}=[null,null]'", printable(component))}},
                         "if the pipeline can do without it"));
  }

  std::map<std::string, std::vector<Named>> divide(const std::vector<Named>& tensors,
                                                   const std::vector<Component>& components) const {
    std::map<std::string, std::vector<Named>> shares;
    for (const Named& each : tensors) {
      const std::size_t dot = each.name.find('.');
      const std::string first = each.name.substr(0, dot);
      if (dot == std::string::npos ||
          std::ranges::count(components, first, &Component::name) == 0) {
        fail_unsupported("{} belongs to no component of the pipeline in {}", quote(each.name),
                         quote(folder_->path()),
                         use({Option::companions}, "with a component's folder to write it alone"),
                         use({Option::exclude}, "to leave it out"));
      }
      shares[first].push_back({each.name.substr(dot + 1), each.value});
    }
    return shares;
  }

  const Contents& contents_;
  const WriteRequest& request_;
  FolderPtr folder_;
  CompanionFiles companions_;
  OutputPlan own_files_;  // They come last, since they make the folder a model.
};

}  // namespace

OutputPlan write_model_folder(const Contents& contents, const WriteRequest& request) {
  return FolderWriter(contents, request).run();
}

}  // namespace ckpt
