// Aligned columns for the terminal.
#include "tools/common/table.h"

#include <algorithm>

#include "tools/common/text.h"

namespace sdp::tools {

Table::Table(const std::vector<Column>& columns) : widths_(columns.size()) {
    std::vector<std::string> headings;
    for (const Column& column : columns) {
        headings.push_back(column.heading);
        aligns_.push_back(column.align);
    }
    add_row(std::move(headings));
}

void Table::add_row(std::vector<std::string> cells) {
    cells.resize(widths_.size());
    for (std::size_t column = 0; column < cells.size(); ++column) {
        cells[column] = printable(cells[column]);
        widths_[column] = std::max(widths_[column], display_width(cells[column]));
    }
    rows_.push_back(std::move(cells));
}

std::string Table::text() const {
    std::string text;
    for (const auto& cells : rows_) {
        std::string line;
        for (std::size_t column = 0; column < cells.size(); ++column) {
            const std::string padding(widths_[column] - display_width(cells[column]), ' ');
            line +=
                aligns_[column] == Align::left ? cells[column] + padding : padding + cells[column];
            line += "  ";
        }
        line.erase(line.find_last_not_of(' ') + 1);
        text += line + '\n';
    }
    return text;
}

}  // namespace sdp::tools
