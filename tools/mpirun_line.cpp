#include "tools/mpirun_line.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>

namespace trunkline::tools {
namespace {

constexpr std::string_view kTakeTwoValues = " mca gmca omca gomca pmixmca gpmixmca prtemca ";
constexpr std::string_view kTakeOneValue =
    " add-host add-hostfile am app bind-to c cartofile cf cpu-list cpu-set cpus-per-proc cpus-per-rank"
    " debugger default-hostfile display dvm exec-agent forward-signals H hnp host hostfile initial-errhandler"
    " launch-agent machinefile map-by max-restarts max-vm-size memory-alloc-kinds N n np npernode npersocket"
    " ompi-server output output-filename path personality pmix-prefix ppr prefix preload-files pset rank-by"
    " rankfile report-events report-pid report-uri rf runtime-options spawn-timeout stdin stream-buffering"
    " timeout tmpdir tune unset-env wd wdir with-ft x xml-file xterm ";

// "--np=4" and "-np" are both named "np".
std::string_view name_of(std::string_view word) {
    word.remove_prefix(std::min(word.find_first_not_of('-'), word.size()));
    return word.substr(0, word.find('='));
}

size_t values_after(const std::string& word) {
    if (word.find('=') != std::string::npos) {
        return 0;
    }
    std::string key = " ";
    key.append(name_of(word)).push_back(' ');
    if (kTakeTwoValues.find(key) != std::string_view::npos) {
        return 2;
    }
    return kTakeOneValue.find(key) != std::string_view::npos ? 1 : 0;
}

}  // namespace

std::uint32_t parse_rank_count(const std::string& option, std::string_view text) {
    std::uint32_t count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || end != text.data() + text.size()) {
        throw std::runtime_error(option + " takes a number of ranks, not '" + std::string(text) + "'");
    }
    return count;
}

bool MpirunLine::Option::is(Names names) const {
    return std::find(names.begin(), names.end(), name_of(word)) != names.end();
}

MpirunLine::MpirunLine(const std::vector<std::string>& words) : programs_(1) {
    size_t values_wanted = 0;
    for (const std::string& word : words) {
        Program& program = programs_.back();
        if (values_wanted > 0) {
            program.options.back().values.push_back(word);
            --values_wanted;
        } else if (word == ":") {
            programs_.emplace_back();
        } else if (program.command.empty() && word.starts_with('-') && word != "--") {
            program.options.push_back({.word = word});
            values_wanted = values_after(word);
        } else {
            program.command.push_back(word);
        }
    }
}

bool MpirunLine::has_option(Names names) const {
    return std::any_of(programs_.begin(), programs_.end(), [&](const Program& program) {
        return std::any_of(program.options.begin(), program.options.end(),
                           [&](const Option& option) { return option.is(names); });
    });
}

std::uint64_t MpirunLine::total(Names names) const {
    std::uint64_t sum = 0;
    for (const Program& program : programs_) {
        for (const Option& option : program.options) {
            if (!option.is(names)) {
                continue;
            }
            const size_t equals = option.word.find('=');
            if (equals != std::string::npos) {
                sum += parse_rank_count(option.word.substr(0, equals), option.word.substr(equals + 1));
            } else {
                sum += parse_rank_count(option.word, option.values.empty() ? "" : option.values.front());
            }
        }
    }
    return sum;
}

std::string* MpirunLine::mca_value(std::string_view name) {
    for (Program& program : programs_) {
        for (Option& option : program.options) {
            if (option.is({"mca", "gmca", "omca", "gomca"}) && option.values.size() == 2 &&
                option.values.front() == name) {
                return &option.values.back();
            }
        }
    }
    return nullptr;
}

void MpirunLine::export_variable(const std::string& name) {
    const auto exports_it = [&](const Option& option) {
        return option.is({"x"}) && !option.values.empty() &&
               option.values.front().substr(0, option.values.front().find('=')) == name;
    };
    for (Program& program : programs_) {
        if (std::none_of(program.options.begin(), program.options.end(), exports_it)) {
            program.options.insert(program.options.begin(), {.word = "-x", .values = {name}});
        }
    }
}

void MpirunLine::append_to_exported(const std::string& name, const std::string& item) {
    for (Program& program : programs_) {
        for (Option& option : program.options) {
            if (option.is({"x"}) && !option.values.empty() && option.values.front().starts_with(name + "=")) {
                option.values.front().append(":").append(item);
            }
        }
    }
}

std::vector<std::string> MpirunLine::words() const {
    std::vector<std::string> words;
    for (const Program& program : programs_) {
        if (&program != &programs_.front()) {
            words.emplace_back(":");
        }
        for (const Option& option : program.options) {
            words.push_back(option.word);
            words.insert(words.end(), option.values.begin(), option.values.end());
        }
        words.insert(words.end(), program.command.begin(), program.command.end());
    }
    return words;
}

}  // namespace trunkline::tools
