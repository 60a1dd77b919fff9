// Aligned columns for the terminal.
#pragma once

#include <string>
#include <vector>

namespace sdp::tools {

class Table {
public:
    enum class Align { left, right };
    struct Column {
        std::string heading;
        Align align = Align::left;
    };

    explicit Table(const std::vector<Column>& columns);

    // Cells may hold any text: it is made printable here. Missing cells are empty.
    void add_row(std::vector<std::string> cells);
    [[nodiscard]] bool empty() const noexcept { return rows_.size() == 1; }
    // The headings and the rows, each ending in a newline.
    [[nodiscard]] std::string text() const;

private:
    std::vector<Align> aligns_;
    std::vector<std::size_t> widths_;
    std::vector<std::vector<std::string>> rows_;
};

}  // namespace sdp::tools
