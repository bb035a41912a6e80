#include "storage/text_file.h"

#include <unicode/ucnv.h>

#include "base/limits.h"
#include "base/text.h"
#include "model/tensor.h"
#include "storage/location.h"

namespace ckpt {

std::string read_bytes(const Source& file) {
  if (file.size() > limits::kTextFileBytes) {
    fail(ErrorKind::limit, "a text file of {} is over the limit of {}", format_size(file.size()),
         format_size(limits::kTextFileBytes));
  }
  return read_string(file, 0, file.size());
}

std::string read_text(const Source& file) {
  const std::string bytes = read_bytes(file);
  const auto size = static_cast<std::int32_t>(bytes.size());
  UErrorCode status = U_ZERO_ERROR;
  std::int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  const icu::LocalUConverterPointer converter(
      ucnv_open(encoding != nullptr ? encoding : "UTF-8", &status));
  // By default it would put U+FFFD for each byte that it cannot read.
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  // Two bytes of UTF-16 give three at most.
  std::string text(encoding != nullptr ? bytes.size() / 2 * 3 + 1 : bytes.size(), '\0');
  const std::int32_t length = ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), text.data(),
                                                 static_cast<std::int32_t>(text.size()),
                                                 bytes.data() + mark, size - mark, &status);
  if (U_FAILURE(status) != 0)
    fail_damaged("the text is not valid {}; save it as UTF-8",
                 encoding != nullptr ? encoding : "UTF-8");
  text.resize(static_cast<std::size_t>(length));
  return text;
}

std::string read_text_file(const std::string& path) {
  return in_file(path, [&] { return read_text(*resolve(path).open()); });
}

}  // namespace ckpt
