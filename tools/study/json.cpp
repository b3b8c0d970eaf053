#include "tools/study/json.hpp"

namespace trunkline::tools::study {
namespace {

constexpr auto kJobCounts = std::to_array<std::pair<const char*, uint64_t Job::*>>({
    {"nodes", &Job::nodes},
    {"ranks_per_node", &Job::ranks_per_node},
    {"messages", &Job::messages},
    {"message_bytes", &Job::message_bytes},
    {"qp_budget", &Job::qp_budget},
    {"incoming_budget", &Job::incoming_budget},
    {"pinned_budget", &Job::pinned_budget},
    {"unexpected_budget", &Job::unexpected_budget},
    {"mtu", &Job::mtu},
});

}  // namespace

Json json_of(const Job& job) {
    Json json{{"pattern", name_of(job.pattern)}, {"link", name_of(job.link)}};
    for (const auto& [key, field] : kJobCounts) {
        json[key] = job.*field;
    }
    json["rails"] = job.rails;
    json["paced"] = job.paced;
    return json;
}

Json json_of(const JobPlan& plan) {
    return {{"send_qps", plan.send_qps},
            {"incoming", plan.incoming},
            {"pinned_bytes", plan.pinned_bytes},
            {"most_pinned_bytes", plan.most_pinned_bytes},
            {"host_bytes", plan.host_bytes},
            {"most_host_bytes", plan.most_host_bytes},
            {"least_pinned_bytes", plan.least_pinned_bytes},
            {"least_host_bytes", plan.least_host_bytes},
            {"least_send_qps", plan.least_send_qps},
            {"most_send_qps", plan.most_send_qps}};
}

Json json_of(const RunOutcome& outcome) {
    Json json{{"host", outcome.host}, {"port", outcome.port}, {"software", outcome.software}};
    for (const MeasuredField& field : kMeasuredFields) {
        json["measured"][field.name] = outcome.measured.*field.value;
    }
    return json;
}

uint64_t count_from(const Json& json, const char* key) {
    if (!json.at(key).is_number_unsigned()) {
        throw std::invalid_argument(std::string(key) + " is not a whole number");
    }
    return json.at(key).get<uint64_t>();
}

Job job_from(const Json& json) {
    Job job{.pattern = pattern_named(json.at("pattern").get<std::string>()),
            .link = link_named(json.at("link").get<std::string>())};
    for (const auto& [key, field] : kJobCounts) {
        job.*field = count_from(json, key);
    }
    job.rails = json.contains("rails") ? count_from(json, "rails") : 1;
    job.paced = json.value("paced", false);
    job.check();
    return job;
}

RunOutcome outcome_from(const Json& json) {
    RunOutcome outcome;
    json.at("host").get_to(outcome.host);
    json.at("port").get_to(outcome.port);
    json.at("software").get_to(outcome.software);
    for (const MeasuredField& field : kMeasuredFields) {
        outcome.measured.*field.value = count_from(json.at("measured"), field.name);
    }
    return outcome;
}

std::string text_of(const Json& json, int indent) {
    return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace trunkline::tools::study
