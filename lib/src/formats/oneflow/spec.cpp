#include "formats/oneflow/spec.h"

#include "base/error.h"
#include "codecs/json.h"
#include "model/expect.h"
#include "storage/text_file.h"

namespace ckpt {

Spec read_spec(const std::string& path) {
  return in_user_file(path, [&] {
    Graph json;
    const Value root = expect_dict(json, parse_json(json, read_text_file(path)), "the spec");
    Spec spec;
    for (const Value entry : expect_sequence(json, json.find(root, "tensors"), "\"tensors\"")) {
      expect_dict(json, entry, "an entry of \"tensors\"");
      const std::string_view name =
          expect_string(json, json.find(entry, "name"), "an entry's \"name\"");
      const Value dtype = json.find(entry, "dtype");
      // As `inspect --json` lists a variable that it knows nothing about.
      if (json.is(dtype, Kind::none) && json.is(json.find(entry, "shape"), Kind::none)) continue;
      in_tensor(name, [&] {
        VariableMeta meta{parse_dtype(expect_string(json, dtype, "\"dtype\"")),
                          expect_shape(json, json.find(entry, "shape"), "\"shape\"")};
        element_count(meta.shape);
        if (!spec.emplace(name, std::move(meta)).second) fail_usage("it is described twice");
      });
    }
    return spec;
  });
}

}  // namespace ckpt
