#include "formats/oneflow/meta.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"
#include "oneflow_meta.pb.h"

namespace ckpt {
namespace {

namespace proto = oneflow_proto;

constexpr DTypeCode<int> kNumbers[] = {
    {DType::float32, proto::kFloat},
    {DType::float64, proto::kDouble},
    {DType::int8, proto::kInt8},
    {DType::int8, proto::kChar},
    {DType::int16, proto::kInt16},
    {DType::int32, proto::kInt32},
    {DType::int64, proto::kInt64},
    {DType::uint8, proto::kUInt8},
    {DType::uint16, proto::kUInt16},
    {DType::uint32, proto::kUInt32},
    {DType::uint64, proto::kUInt64},
    {DType::float16, proto::kFloat16},
    {DType::bfloat16, proto::kBFloat16},
    {DType::boolean, proto::kBool},
    {DType::complex32, proto::kComplex32},
    {DType::complex64, proto::kComplex64},
    {DType::complex128, proto::kComplex128},
};

/// Without a collector, protobuf prints its errors itself.
struct FirstError : google::protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view text) override {
#else
  void AddError(int line, int /*column*/, const std::string& text) override {
#endif
    if (message.empty())
      message = fmt::format("line {}: {}", line + 1, printable(std::string(text)));
  }
  std::string message;
};

}  // namespace

VariableMeta parse_meta(const std::string& text) {
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowPartialMessage(true);
  proto::VariableMeta meta;
  if (!parser.ParseFromString(text, &meta))
    fail_damaged("its meta file is malformed: {}", error.message);
  if (!meta.has_shape() || !meta.has_data_type()) {
    fail_damaged("its meta file {}", text.empty()       ? "is empty"
                                     : meta.has_shape() ? "has no data_type"
                                                        : "has no shape");
  }
  return {dtype_of_oneflow_number(meta.data_type()),
          {meta.shape().dim().begin(), meta.shape().dim().end()}};
}

std::string meta_text(const VariableMeta& meta) {
  proto::VariableMeta message;
  message.mutable_shape()->mutable_dim()->Add(meta.shape.begin(), meta.shape.end());
  message.set_data_type(static_cast<proto::DataType>(oneflow_number(meta.dtype)));
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(message, &text))
    fail(ErrorKind::io, "cannot print a meta file");
  return text;
}

DType dtype_of_oneflow_number(std::int64_t number) {
  if (const auto dtype = dtype_of_code(kNumbers, number)) return *dtype;
  const bool known = number >= 0 && number <= proto::DataType_MAX;
  fail_unsupported("OneFlow's data type {} is not supported",
                   known ? std::string(proto::DataType_Name(static_cast<proto::DataType>(number)))
                         : std::to_string(number));
}

int oneflow_number(DType dtype) {
  return code_of_dtype(kNumbers, dtype).value();
}

std::vector<DType> loadable_meta_dtypes() {
  return {DType::boolean, DType::int8,      DType::int16,     DType::int32,
          DType::int64,   DType::uint8,     DType::float16,   DType::float32,
          DType::float64, DType::complex64, DType::complex128};
}

bool needs_oneflow_1(DType dtype) {
  return dtype == DType::int16 || family(dtype) == Family::complex;
}

}  // namespace ckpt
