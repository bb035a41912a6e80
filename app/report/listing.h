#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/inspect.h"
#include "terminal/terminal.h"

// What `inspect` prints for people.
namespace ckpt::app {

using AllStatistics = std::vector<std::optional<Statistics>>;

/// `statistics` is empty, or has an entry for each tensor.
void print_tensor_table(const Summary& summary, const AllStatistics& statistics, bool fold,
                        const Terminal& out);
void print_tree(const Summary& summary, std::optional<unsigned> depth, bool fold,
                const Terminal& out);
void print_value_table(const Checkpoint& checkpoint, bool fold, const Terminal& out);

/// With its layout if that is not the usual one; "?" if it is unknown.
std::string dtype_text(const TensorInfo& tensor);
std::string shape_text(const TensorInfo& tensor);
std::uint64_t element_count(const TensorInfo& tensor);

}  // namespace ckpt::app
