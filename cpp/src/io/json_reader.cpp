#include "io/json_reader.h"

namespace hetu {
namespace {

/// The library's destructor allocates, and so ends the process if memory has run out. For an empty value it does not.
void dismantle(Json& json) noexcept {  // NOLINT(misc-no-recursion): the nesting is bounded
  if (!json.is_structured()) return;
  for (Json& part : json) dismantle(part);
  json.clear();
}

/// The parser's events, under the names that it calls.
class ItemReader {
 public:
  ItemReader(size_t item_level, const JsonVisitor& visit) : item_level_(item_level), visit_(visit) {}
  ItemReader(const ItemReader&) = delete;
  ItemReader& operator=(const ItemReader&) = delete;
  ~ItemReader() { dismantle(item_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return add(nullptr); }
  bool start_object(size_t) { return add(Json::object()); }
  bool start_array(size_t) { return add(Json::array()); }
  bool end_object() { return end_array(); }

  bool end_array() {
    if (level_-- > item_level_) open_.pop_back();
    if (level_ == item_level_) finish_item();
    return true;
  }

  bool key(std::string& name) {
    (level_ == 1 ? outer_key_ : key_) = std::move(name);
    return true;
  }

  // What the parser quotes from the file may be no text at all.
  static bool parse_error(size_t position, const std::string&, const Json::exception&) {
    fail(ErrorKind::Value, "it is no JSON from byte {} on", position);
  }

 private:
  bool add(Json value) {
    const bool opens = value.is_structured();
    require(level_ > 0 || value.is_object(), ErrorKind::Value, "an object is expected");
    require(!opens || level_ < kMaxJsonNesting, ErrorKind::Value, "it nests more than {} deep", kMaxJsonNesting);
    if (level_ >= item_level_) {
      require(++values_ <= kMaxItemValues, ErrorKind::Value, "one entry has more than {} values", kMaxItemValues);
      Json& place = next_place() = std::move(value);
      if (opens) open_.push_back(&place);
      else if (open_.empty()) finish_item();
    } else if (level_ > 0) {
      visit_(outer_key_, level_, value);
    }
    if (opens) ++level_;
    return true;
  }

  Json& next_place() {
    if (open_.empty()) return item_;
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back() : parent[key_];
  }

  void finish_item() {
    visit_(outer_key_, item_level_, item_);
    dismantle(item_);
    values_ = 0;
  }

  size_t item_level_;
  const JsonVisitor& visit_;
  size_t level_ = 0;  // of the next value
  std::string outer_key_;
  std::string key_;
  Json item_;
  std::vector<Json*> open_;  // the lists and objects of the item that have not ended
  size_t values_ = 0;
};

}  // namespace

void read_json_object(std::string_view text, size_t item_level, const JsonVisitor& visit) {
  ItemReader reader(item_level, visit);
  Json::sax_parse(text, &reader);
}

int64_t integer_of(const Json& json) {
  require(json.is_number_integer() && (!json.is_number_unsigned() || json.get<uint64_t>() <= INT64_MAX),
          ErrorKind::Value, "an integer of 64 bits is expected");
  return json.get<int64_t>();
}

std::string text_of(const Json& json) {
  require(json.is_string(), ErrorKind::Value, "a string is expected");
  return json.get<std::string>();
}

}  // namespace hetu
