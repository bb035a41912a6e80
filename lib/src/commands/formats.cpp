#include "commands/report_json.h"

namespace ckpt::commands {

FormatsReport formats() {
  return {{}, ckpt::formats()};
}

void write_json(const FormatsReport& report, const Spelling& spelling, const TextSink& sink) {
  write_report(report, spelling, sink, [&](JsonWriter& json) {
    add_rows(json, "formats", report.formats, [&](const FormatInfo& format) {
      json.member("name", format.name).member("description", format.description);
      json.member("writable", format.writable).member("suffixes", format.suffixes);
      json.key("dtypes").begin_array();
      for (const DType dtype : format.dtypes) json.value(to_string(dtype));
      json.end();
    });
  });
}

}  // namespace ckpt::commands
