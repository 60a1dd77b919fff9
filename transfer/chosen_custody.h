// The one place that picks a form of Custody for a channel.
#pragma once

#include <variant>

#include "transfer/copied_custody.h"
#include "transfer/shared_custody.h"

namespace sdp::transfer {

class ChosenCustody {
public:
    explicit ChosenCustody(Link& link)
        : form_{choose(link)}, chosen_{*std::visit([](Custody& form) { return &form; }, form_)} {}

    // For the paths of every send and receive: `action` is compiled for each form, so that its
    // calls are not virtual.
    template <class Action>
    [[gnu::always_inline]] auto directly(Action action) {
        if (auto* shared = std::get_if<SharedCustody>(&form_)) return action(*shared);
        auto* copied = std::get_if<CopiedCustody>(&form_);
        if (copied == nullptr) __builtin_unreachable();
        return action(*copied);
    }
    Custody& operator*() const { return chosen_; }
    Custody* operator->() const { return &chosen_; }

private:
    using Form = std::variant<SharedCustody, CopiedCustody>;

    static Form choose(Link& link) {
        if (fabric::SharedBytes* shared = link.channel().shared_bytes())
            return Form{std::in_place_type<SharedCustody>, link, *shared};
        return Form{std::in_place_type<CopiedCustody>, link, *link.channel().blocks()};
    }

    Form form_;
    Custody& chosen_;
};

}  // namespace sdp::transfer
