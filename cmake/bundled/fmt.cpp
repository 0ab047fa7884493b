// The part of fmt that is usually libfmt.so, from its headers. Its header-only mode would compile all this
// again in every file.
#include <fmt/format-inl.h>

namespace fmt::detail {

// The templates that the other headers use without defining.
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
#if FMT_VERSION >= 100000 && FMT_VERSION < 110100
template void vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
#endif

}  // namespace fmt::detail
