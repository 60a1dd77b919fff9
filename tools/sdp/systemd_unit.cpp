// Finding a unit's file and its drop-ins as systemd.unit(5) says, and reading them.
#include "tools/sdp/systemd_unit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "config/words.h"

namespace sdp::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view service_suffix = ".service";

// The most important first.
std::vector<fs::path> unit_folders() {
    constexpr const char* usual =
        "/etc/systemd/system.control:/run/systemd/system.control:/run/systemd/transient:"
        "/run/systemd/generator.early:/etc/systemd/system:/etc/systemd/system.attached:"
        "/run/systemd/system:/run/systemd/system.attached:/run/systemd/generator:"
        "/usr/local/lib/systemd/system:/lib/systemd/system:/usr/lib/systemd/system:"
        "/run/systemd/generator.late";
    const char* chosen = std::getenv("SYSTEMD_UNIT_PATH");
    std::string list = chosen != nullptr ? chosen : "";
    if (list.empty() || list.ends_with(':')) list += usual;
    std::vector<fs::path> folders;
    std::istringstream parts{list};
    for (std::string part; std::getline(parts, part, ':');) {
        if (!part.empty()) folders.emplace_back(part);
    }
    return folders;
}

std::string template_of(const std::string& name) {
    const std::size_t at = name.find('@');
    return at == name.npos ? name : name.substr(0, at + 1) += service_suffix;
}

// With its links followed. Empty if there is none.
fs::path find_unit_file(const std::string& name, const std::vector<fs::path>& folders) {
    for (const std::string& each : {name, template_of(name)}) {
        for (const fs::path& folder : folders) {
            std::error_code absent;
            fs::path file = fs::canonical(folder / each, absent);
            if (!absent) return file;
        }
    }
    return {};
}

// The name that `alias` stands for, with its instance.
std::string real_name(const std::string& alias, const fs::path& file) {
    const std::string name = file.filename();
    const std::size_t at = alias.find('@');
    if (!name.ends_with(service_suffix)) return alias;
    if (!name.ends_with("@.service") || at == alias.npos) return name;
    return name.substr(0, name.find('@')) + alias.substr(at);
}

// Those whose drop-ins apply, the most specific first.
std::vector<std::string> names_for_drop_ins(const std::string& name, const fs::path& file,
                                            const std::vector<fs::path>& folders) {
    std::vector<std::string> own{name};
    for (const fs::path& folder : folders) {
        std::error_code ignored;
        for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
            if (entry.is_symlink(ignored) && fs::canonical(entry, ignored) == file &&
                name.find('@') == name.npos) {
                own.push_back(entry.path().filename());
            }
        }
    }
    std::vector<std::string> names;
    for (const std::string& each : own) {
        names.insert(names.end(), {each, template_of(each)});
        for (std::size_t end = std::min(each.find('@'), each.size()); end-- > 1;) {
            if (each[end] == '-') names.push_back(each.substr(0, end + 1) += service_suffix);
        }
    }
    return names;
}

}  // namespace

std::string read_unit_file(const fs::path& file) {
    constexpr std::uintmax_t most_bytes = 1 << 20;
    std::error_code error;
    if (fs::canonical(file, error) == "/dev/null") return {};
    const std::uintmax_t size = fs::file_size(file, error);
    if (size > most_bytes && !error) error = std::make_error_code(std::errc::file_too_large);
    std::ifstream stream;
    if (!error) stream.open(file);
    if (!error && !stream) error = {errno, std::generic_category()};
    if (error) throw std::system_error{error, "cannot read " + file.string()};
    std::ostringstream text;
    text << stream.rdbuf();
    return text.str();
}

std::vector<std::string> unit_words(std::string_view text) {
    std::vector<std::string> words(1);
    char quote = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char each = text[at];
        if (each == '\\') {
            words.back() += text.substr(at++, 2);
        } else if (quote != 0 ? each == quote : each == '"' || each == '\'') {
            quote = quote != 0 ? '\0' : each;
        } else if (quote == 0 && (each == ' ' || each == '\t')) {
            words.emplace_back();
        } else {
            words.back() += each;
        }
    }
    std::erase(words, "");
    return words;
}

Unit::Unit(const std::string& name) {
    std::vector<fs::path> folders = unit_folders();
    const bool is_path = name.find('/') != name.npos;
    if (is_path) folders.insert(folders.begin(), fs::absolute(name).parent_path());
    name_ = is_path ? fs::path{name}.filename().string() : name;
    for (const char* other :
         {".socket", ".target", ".timer", ".mount", ".slice", ".scope", ".path"}) {
        if (name_.ends_with(other))
            throw std::runtime_error{config::quoted(name) + " is not a service; name the service"};
    }
    if (!name_.ends_with(service_suffix)) name_ += service_suffix;
    const fs::path file = find_unit_file(name_, is_path ? std::vector{folders[0]} : folders);
    if (file.empty()) {
        throw std::runtime_error{fmt::format(
            "there is no unit {}; 'systemctl list-unit-files' lists them, or give its file's path",
            config::quoted(is_path ? name : name_))};
    }
    if (read_unit_file(file).empty()) throw std::runtime_error{name_ + " is masked"};
    name_ = real_name(name_, file);
    read(file);

    // They apply in the order of their file names, of which each counts once.
    std::map<std::string, fs::path> drop_ins;
    for (const auto& names : {names_for_drop_ins(name_, file, folders), {std::string{"service"}}}) {
        for (const fs::path& folder : folders) {
            for (const std::string& each : names) {
                std::error_code absent;
                for (const fs::path& found :
                     fs::directory_iterator{folder / (each + ".d"), absent}) {
                    if (found.extension() == ".conf") drop_ins.try_emplace(found.filename(), found);
                }
            }
        }
    }
    for (const auto& [file_name, drop_in] : drop_ins) read(drop_in);
}

void Unit::read(const fs::path& file) {
    std::string text = read_unit_file(file);
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (text.starts_with(drop_in_mark)) return;
    std::istringstream lines{text + "\n\n"};
    std::string section;
    std::string whole;
    for (std::string line; std::getline(lines, line);) {
        if (line.ends_with('\r')) line.pop_back();
        const std::string_view part = config::trim(line);
        if (part.starts_with('#') || part.starts_with(';')) continue;
        whole += part;
        if (whole.ends_with('\\')) {
            whole.back() = ' ';
            continue;
        }
        const std::string_view setting = whole;
        const std::size_t equals = setting.find('=');
        if (setting.starts_with('[')) {
            section = setting;
        } else if (section == "[Service]" && equals != setting.npos) {
            settings_.emplace_back(config::trim(setting.substr(0, equals)),
                                   config::trim(setting.substr(equals + 1)));
        }
        whole.clear();
    }
}

std::vector<std::string> Unit::values(std::string_view key) const {
    std::vector<std::string> found;
    for (const auto& [each, text] : settings_) {
        if (each == key) text.empty() ? found.clear() : found.push_back(text);
    }
    return found;
}

std::string Unit::value(std::string_view key) const {
    const std::vector<std::string> all = values(key);
    return all.empty() ? "" : all.back();
}

bool Unit::is_on(std::string_view key) const {
    constexpr auto off = std::to_array<std::string_view>({"", "0", "no", "n", "false", "f", "off"});
    return !config::find_word(value(key), off);
}

std::vector<std::string> Unit::words(std::string_view key) const {
    std::vector<std::string> all;
    for (const std::string& text : values(key))
        std::ranges::move(unit_words(text), std::back_inserter(all));
    return all;
}

}  // namespace sdp::tools
