#pragma once

#include <string>

namespace ckpt {

struct HubSettings {
  std::string endpoint;           ///< Without a slash at its end.
  std::string token = {};         ///< May be empty.
  std::string token_source = {};  ///< Where it came from, for a message.
};

/// As huggingface_hub's variables and token file give them now. Throws if they forbid requests.
HubSettings read_hub_settings();

}  // namespace ckpt
