#include "ps/wire/wire.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/memory_pool.h"

namespace hetu::ps {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

constexpr std::string_view kMagic = "HETU";
constexpr size_t kNumberOffset = 8;
constexpr size_t kMaxVarintBytes = 10;

std::byte* put_varint(std::byte* to, uint64_t value) {
  for (; value >= 128; value >>= 7) *to++ = static_cast<std::byte>(value | 128);
  *to++ = static_cast<std::byte>(value);
  return to;
}

}  // namespace

Writer::Writer(Kind kind, uint64_t number) {
  const uint8_t tags[] = {kWireVersion, static_cast<uint8_t>(kind), 0, 0};
  append(kMagic.data(), kMagic.size());
  append(tags, sizeof tags);
  append(&number, sizeof number);
}

std::byte* Writer::room(size_t bytes) {
  if (size_ + bytes > capacity_) {
    const size_t capacity = std::max(size_ + bytes + 256, 2 * capacity_);
    auto* grown = static_cast<std::byte*>(std::realloc(data_.get(), capacity));
    require(grown != nullptr, ErrorKind::Memory, "out of memory for a message of {} bytes", capacity);
    std::ignore = data_.release();
    data_.reset(grown);
    capacity_ = capacity;
  }
  return data_.get() + size_;
}

void Writer::append(const void* data, size_t bytes) {
  std::copy_n(static_cast<const std::byte*>(data), bytes, room(bytes));
  size_ += bytes;
}

Writer& Writer::varint(uint64_t value) {
  const std::byte* end = put_varint(room(kMaxVarintBytes), value);
  size_ = static_cast<size_t>(end - data_.get());
  return *this;
}

Writer& Writer::real(double value) {
  append(&value, sizeof value);
  return *this;
}

Writer& Writer::text(std::string_view value) {
  varint(value.size()).append(value.data(), value.size());
  return *this;
}

Writer& Writer::list(std::span<const int64_t> values) {
  std::byte* end = varint(values.size()).room(values.size() * kMaxVarintBytes);
  for (const int64_t value : values) end = put_varint(end, static_cast<uint64_t>(value));
  size_ = static_cast<size_t>(end - data_.get());
  return *this;
}

Writer& Writer::words(std::span<const int64_t> values) {
  std::copy_n(std::as_bytes(values).data(), values.size_bytes(), block(values.size_bytes()));
  return *this;
}

std::byte* Writer::block(size_t bytes) {
  varint(bytes);
  const size_t padding = aligned(size_, kBlockAlignment) - size_;
  std::byte* start = std::fill_n(room(padding + bytes), padding, std::byte{});
  size_ += padding + bytes;
  return start;
}

void Writer::set_number(uint64_t number) { std::memcpy(data_.get() + kNumberOffset, &number, sizeof number); }

Reader::Reader(std::span<const std::byte> bytes) : bytes_(bytes) {
  require(bytes.size() <= kMaxMessageBytes, ErrorKind::Communication, "a message of {} bytes is over the limit of {}",
          bytes.size(), kMaxMessageBytes);
  expect(bytes.size() >= kHeaderBytes && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0,
         "it has no header");
  const auto version = static_cast<int>(bytes[kMagic.size()]);
  require(version == kWireVersion, ErrorKind::Communication,
          "a message has version {} of the wire format, not {}. Give all roles the same release of Hetu", version,
          kWireVersion);
  kind_ = static_cast<Kind>(bytes[kMagic.size() + 1]);
}

uint64_t Reader::number_of(std::span<const std::byte> bytes) {
  uint64_t number = 0;
  if (bytes.size() >= kHeaderBytes) std::memcpy(&number, &bytes[kNumberOffset], sizeof number);
  return number;
}

uint64_t Reader::varint(uint64_t most) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    expect(position_ < bytes_.size(), "it ends too soon");
    const auto byte = static_cast<uint64_t>(bytes_[position_++]);
    expect(shift < 63 || byte < 2, "an integer has more than 64 bits");
    value |= (byte & 127) << shift;
    if (byte < 128) break;
  }
  expect(value <= most, "{} stands where at most {} may", value, most);
  return value;
}

std::span<const std::byte> Reader::take(size_t bytes) {
  expect(bytes <= left(), "it ends too soon");
  position_ += bytes;
  return bytes_.subspan(position_ - bytes, bytes);
}

Reader& Reader::key(int64_t& value) {
  const uint64_t bits = varint(UINT64_MAX);
  value = static_cast<int64_t>(bits >> 1 ^ (0 - (bits & 1)));
  return *this;
}

Reader& Reader::real(double& value) {
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return *this;
}

Reader& Reader::text(std::string& value) {
  const auto bytes = take(varint(kMaxTextBytes));
  value.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return *this;
}

Reader& Reader::words(std::vector<int64_t>& values) {
  const std::span<const std::byte> bytes = block();
  expect(bytes.size() % sizeof(int64_t) == 0, "its keys have {} bytes", bytes.size());
  values.resize(bytes.size() / sizeof(int64_t));
  std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<std::byte*>(values.data()));
  return *this;
}

Reader& Reader::list(std::vector<int64_t>& values) {
  values.resize(varint(left()));
  size_t position = position_;  // in a register
  for (int64_t& value : values) {
    // Ids are most of what a server reads. Those of up to four bytes take no branch that depends on their length.
    uint32_t word = UINT32_MAX;
    if (position + sizeof word <= bytes_.size()) std::memcpy(&word, &bytes_[position], sizeof word);
    if (const uint32_t ends = ~word & 0x80808080U; ends != 0) {
      word &= ends ^ (ends - 1);
      value = (word & 0x7FU) | (word >> 1 & 0x3F80U) | (word >> 2 & 0x1FC000U) | (word >> 3 & 0xFE00000U);
      position += static_cast<size_t>(std::countr_zero(ends) / 8 + 1);
    } else {
      position_ = position;
      value = static_cast<int64_t>(varint(INT64_MAX));
      position = position_;
    }
  }
  position_ = position;
  return *this;
}

std::span<const std::byte> Reader::block() {
  const size_t bytes = varint(left());
  take(aligned(position_, kBlockAlignment) - position_);
  return take(bytes);
}

Error Reader::error() {
  ErrorKind kind{};
  std::string what;
  integer(kind, ErrorKind::Communication).text(what);
  return {kind, what};
}

Writer error_message(const Error& error, uint64_t number) {
  Writer writer(Kind::Error, number);
  writer.integer(error.kind()).text(std::string_view(error.what()).substr(0, kMaxTextBytes));
  return writer;
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::Memory, "out of memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::Communication, error.what()};
  }
}

}  // namespace hetu::ps
