#pragma once

#include <vector>

#include "ckpt/io.h"
#include "json_writer.h"

namespace ckpt::app {

void print_findings(const std::vector<Finding>& findings, const Terminal& out);
/// As the member "findings".
void add_findings(const std::vector<Finding>& findings, JsonDocument& document);

}  // namespace ckpt::app
