// mpirun's arguments, understood just far enough to read and amend them: the programs of an MPMD
// line, and which words are mpirun's options rather than a program's own. Open MPI 4.1 and 5.0.
// Unless amended, the words come out as they went in, wrong ones too: mpirun judges them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trunkline::tools {

// The value of a launcher's option such as -n. Throws if it is not a number.
std::uint32_t parse_rank_count(const std::string& option, std::string_view text);

class MpirunLine {
public:
    // Options are named without their dashes.
    using Names = std::initializer_list<std::string_view>;

    explicit MpirunLine(const std::vector<std::string>& words);

    bool has_option(Names names) const;
    // The sum of an option's values over all programs. Throws if one is not a number.
    std::uint64_t total(Names names) const;

    // The value of `--mca NAME VALUE`, to read or to change, or null.
    std::string* mca_value(std::string_view name);
    // Gives every program the variable with -x, unless it has it already.
    void export_variable(const std::string& name);
    // Adds an item to the colon-separated list of every `-x NAME=LIST`.
    void append_to_exported(const std::string& name, const std::string& item);

    std::vector<std::string> words() const;

private:
    struct Option {
        std::string word;
        std::vector<std::string> values;

        bool is(Names names) const;
    };

    struct Program {
        std::vector<Option> options;
        std::vector<std::string> command;
    };

    std::vector<Program> programs_;
};

}  // namespace trunkline::tools
