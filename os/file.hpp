// Writing small files. Both functions throw std::system_error.
#pragma once

#include <string>
#include <string_view>

namespace tl::os {

// Makes the folder and its parents, and checks that files can be made in it.
void prepare_folder(const std::string& path);

// A reader sees the old contents or the new, never a part.
void replace_file(const std::string& path, std::string_view contents);

}  // namespace tl::os
