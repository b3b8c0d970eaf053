// Prints perf's rows: as a table or CSV while they are measured, or as JSON at the end.
#pragma once

#include "tools/perf/measurement.hpp"

namespace trunkline::tools::perf {

enum class Format : uint8_t { table, csv, json };

class Printer {
public:
    Printer(Format format, const Plan& plan, uint32_t job_size)
        : format_(format), mode_(all_modes()[plan.mode]), checked_(plan.check != 0), job_size_(job_size) {}

    void add(const Row& row);
    void finish() const;

private:
    void print_in_table(const Row& row) const;
    void print_in_csv(const Row& row) const;

    Format format_;
    const Mode& mode_;
    bool checked_;
    uint32_t job_size_;
    std::vector<Row> rows_;  // those already printed
};

}  // namespace trunkline::tools::perf
