#pragma once

#include <optional>

#include "formats/dcp/entries.h"

namespace ckpt {

constexpr std::string_view kPaddleMetadata = "0.metadata";

/// Without what taking it apart into names loses, which is named in warnings. Unset if that is
/// nothing.
std::optional<Contents> adapt_to_torch_dcp(const Contents& contents, const WriteRequest& request);

/// Of contents that are adapted.
std::vector<DcpEntry> torch_dcp_entries(const Contents& contents);

OutputPlan write_torch_dcp(const Contents& contents, const WriteRequest& request);
OutputPlan write_paddle_dcp(const Contents& contents, const WriteRequest& request);

}  // namespace ckpt
