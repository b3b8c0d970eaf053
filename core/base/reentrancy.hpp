// Rules about which calls may be inside which. Sanitized builds assert them; elsewhere they cost nothing.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace tl {

#ifdef TRUNKLINE_ASSERT_INVARIANTS
inline constexpr bool kAssertsInvariants = true;
#else
inline constexpr bool kAssertsInvariants = false;
#endif

// A kind of call that may not be inside another of its kind. Each `rule` says what was expected.
template <bool Asserted = kAssertsInvariants>
class Phase {
public:
    class [[nodiscard]] Scope {
    public:
        Scope(Phase& phase, const char* rule) noexcept : phase_(phase) {
            phase_.forbid(rule);
            phase_.set(true);
        }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;
        ~Scope() { phase_.set(false); }

    private:
        Phase& phase_;
    };

    Scope enter(const char* rule) noexcept { return {*this, rule}; }
    void require(const char* rule) const noexcept { insist(is_inside_, rule); }
    void forbid(const char* rule) const noexcept { insist(!is_inside_, rule); }

private:
    void set(bool is_inside) noexcept {
        if (Asserted) {
            is_inside_ = is_inside;
        }
    }

    static void insist(bool holds, const char* rule) noexcept {
        if (Asserted && !holds) {
            std::fprintf(stderr, "trunkline: broken rule: %s\n", rule);
            std::abort();
        }
    }

    bool is_inside_ = false;
};

}  // namespace tl
