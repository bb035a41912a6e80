#include "formats/model_folder/stored_form.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "formats/model_folder/model.h"
#include "formats/model_folder/ties.h"
#include "model/flatten.h"
#include "storage/location.h"

namespace ckpt {
namespace {

std::vector<Named> tensors_of_dtype(const Contents& contents, DType dtype) {
  std::vector<Named> tensors = named_tensors(contents.graph, contents.root);
  std::erase_if(tensors, [&](const Named& each) {
    return contents.graph.tensor(each.value).view.dtype != dtype;
  });
  return tensors;
}

Contents relabelled(Contents contents, const std::vector<Named>& tensors, DType dtype) {
  for (const Named& each : tensors) contents.graph.tensor(each.value).view.dtype = dtype;
  return contents;
}

std::optional<Contents> with_bfloat16_as_uint16(const Contents& contents,
                                                std::vector<Warning>& warnings) {
  const std::vector<Named> tensors = tensors_of_dtype(contents, DType::bfloat16);
  if (tensors.empty()) return std::nullopt;
  warnings.push_back({"stored-form", tensors[0].name,
                      "bfloat16 is stored as uint16 with the same bits, as PaddleNLP needs it"});
  return relabelled(contents, tensors, DType::uint16);
}

std::optional<Contents> with_uint16_as_bfloat16(const Contents& own, const Contents& other,
                                                std::vector<Warning>& warnings) {
  const std::string* label = find_pair(own.metadata, "format");
  if (label == nullptr || *label != "np") return std::nullopt;
  std::set<std::string> theirs;
  for (Named& each : tensors_of_dtype(other, DType::bfloat16)) theirs.insert(std::move(each.name));
  std::vector<Named> tensors = tensors_of_dtype(own, DType::uint16);
  std::erase_if(tensors, [&](const Named& each) { return !theirs.contains(each.name); });
  if (tensors.empty() || library_of(*require_model_folder(own)) != Library::paddlenlp)
    return std::nullopt;
  warnings.push_back(
      {"stored-form", tensors[0].name,
       fmt::format("in {}, uint16 stands for bfloat16, as PaddleNLP stores it", quote(own.path))});
  return relabelled(own, tensors, DType::bfloat16);
}

}  // namespace

std::optional<Contents> as_stored(const Contents& contents, const WriteRequest& request) {
  const FolderPtr folder = require_model_folder(contents);
  if (is_pipeline(*folder)) return std::nullopt;
  std::vector<Warning> said_by_the_writer;
  const Model model = describe_model(contents, named_tensors(contents.graph, contents.root), folder,
                                     request.options.config, said_by_the_writer);
  if (model.library == Library::paddlenlp)
    return with_bfloat16_as_uint16(contents, request.warnings);
  const std::vector<std::string> implied = implied_by_ties(model);
  if (implied.empty()) return std::nullopt;
  Contents fewer = contents;
  std::vector<Named> entries = named_leaves(fewer.graph, fewer.root);
  std::erase_if(entries,
                [&](const Named& each) { return std::ranges::count(implied, each.name) > 0; });
  fewer.root = add_flat_dict(fewer.graph, entries, fewer.root, "hf");
  request.warnings.push_back(
      {"stored-form", implied[0],
       fmt::format("the config ties {} to the embedding, so only that is stored",
                   quote_some(implied))});
  return fewer;
}

std::optional<Contents> as_loaded(const Contents& own, const Contents& other,
                                  std::vector<Warning>& warnings) {
  if (own.model_folder.empty()) return std::nullopt;
  const std::vector<std::string> names = names_tied_away(own, other);
  if (names.empty()) return with_uint16_as_bfloat16(own, other, warnings);
  warnings.push_back({"stored-form", names[0],
                      fmt::format("in {}, the embedding stands for {}, since the config ties them",
                                  quote(own.path), quote_some(names))});
  const std::vector<Named> tensors = named_tensors(own.graph, own.root);
  const Value embedding = token_embedding(tensors)->value;
  Contents whole = own;
  for (const std::string& name : names) whole.graph.insert(whole.root, name, embedding);
  return whole;
}

}  // namespace ckpt
