#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ckpt/transform.h"

// Checks of files that a real producer wrote. A folder's expected.json says what they hold.
namespace ckpt::test {

constexpr std::string_view kCorpus = "../../shared/corpus";

/// Each checkpoint of fixtures/FAMILY has just the expected tensors, verifies, and survives a round
/// trip through every format that can hold it.
void check_fixtures(std::string_view family, const Transforms& transforms = {});

/// Likewise for a folder of the corpus, or those of its checkpoints whose paths start with
/// `prefix`. They may hold more tensors than are listed. Skips the test if there is no corpus.
void check_corpus(std::string_view family, std::string_view prefix = {},
                  const Transforms& transforms = {});

/// At about `places` places, `whole` is cut, and has one bit flipped.
void for_each_damaged(const std::string& whole, const std::function<void(const std::string&)>& use,
                      std::size_t places = 40);

/// Damages each file of one checkpoint of fixtures/FAMILY in turn. That must give an error or a
/// valid result. The checkpoint's files are those whose paths start like its own, up to a suffix.
void damage_fixture(std::string_view family, const std::string& checkpoint, std::size_t places);

}  // namespace ckpt::test
