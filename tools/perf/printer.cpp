#include "tools/perf/printer.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "tools/text.hpp"

namespace trunkline::tools::perf {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

Json fields_of(const Row& row) {
    return {{"size", row.size},
            {"window", row.window},
            {"iterations", row.iterations},
            {"link", row.route.links},
            {"device", row.route.port},
            {"software_device", row.route.software},
            {"min_us", row.times.least},
            {"median_us", row.times.median},
            {"mean_us", row.times.mean},
            {"p99_us", row.times.p99},
            {"p99.9_us", row.times.p999},
            {"max_us", row.times.most},
            {"operations_per_s", row.operations_a_second},
            {"mb_per_s", row.megabytes_a_second}};
}

std::string csv_cell(const Json& value) {
    return value.is_string() ? csv_quoted(value.get_ref<const std::string&>()) : value.dump();
}

}  // namespace

void Printer::add(const Row& row) {
    if (format_ == Format::table) {
        print_in_table(row);
    } else if (format_ == Format::csv) {
        print_in_csv(row);
    }
    std::fflush(stdout);
    rows_.push_back(row);
}

void Printer::finish() const {
    if (format_ != Format::json) {
        return;
    }
    Json document{{"format_version", kFormatVersion},
                  {"mode", mode_.name},
                  {"ranks", job_size_},
                  {"checked", checked_}};
    for (const Row& row : rows_) {
        document["rows"].push_back(fields_of(row));
    }
    fmt::print("{}\n", document.dump(2));
}

void Printer::print_in_table(const Row& row) const {
    if (rows_.empty()) {
        fmt::print("# Trunkline {} {}: {}\n# {} ranks; data is {}\n", tl_version(), mode_.name, mode_.summary,
                   job_size_, checked_ ? "checked, which the times include" : "not checked");
    }
    if (rows_.empty() || rows_.back().route.text() != row.route.text()) {
        fmt::print("# Over {}{}\n", row.route.text(),
                   row.route.software ? ": these are not a network's times" : "");
    }
    if (mode_.figure == Figure::throughput) {
        if (rows_.empty()) {
            fmt::print("{:10} {:>10} {:>8} {:>16} {:>16}\n", "# Size", "Iterations", "Window", "MB/s",
                       "Operations/s");
        }
        fmt::print("{:<10} {:10} {:8} {:16.2f} {:16.0f}\n", row.size, row.iterations, row.window,
                   row.megabytes_a_second, row.operations_a_second);
        return;
    }
    if (rows_.empty()) {
        constexpr std::array kTitles{"Min (us)", "Median", "Mean", "99%", "99.9%", "Max"};
        fmt::print("{:10} {:>10} {:>11}\n", "# Size", "Iterations", fmt::join(kTitles, " "));
    }
    const Times& times = row.times;
    const std::array figures{times.least, times.median, times.mean, times.p99, times.p999, times.most};
    fmt::print("{:<10} {:10} {:11.2f}\n", row.size, row.iterations, fmt::join(figures, " "));
}

void Printer::print_in_csv(const Row& row) const {
    Json fields{{"mode", mode_.name}, {"ranks", job_size_}, {"checked", checked_}};
    fields.update(fields_of(row));
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& field : fields.items()) {
        names.push_back(field.key());
        cells.push_back(csv_cell(field.value()));
    }
    if (rows_.empty()) {
        fmt::print("{}\n", fmt::join(names, ","));
    }
    fmt::print("{}\n", fmt::join(cells, ","));
}

}  // namespace trunkline::tools::perf
