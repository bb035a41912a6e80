#pragma once

namespace ckpt {

/// How many ranks the launcher started on this machine; 1 if it does not say.
unsigned ranks_on_node();

}  // namespace ckpt
