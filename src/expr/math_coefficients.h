// Minimax polynomials, lowest power first. Written by tools/fit_math.py.
#pragma once

namespace tensorkiln::expr {

/// exp(r/2) = 1 + r P(r), |r| <= ln 2. Relative error 3.1e-09.
inline constexpr double exp_coefficients[] = {0.5,          0.124999985,  0.020833151,
                                              0.0026042666, 0.0002615211, 2.1594913e-05};

/// exp(r) - 1 = r + r^2 P(r), |r| <= ln 2 / 2. Relative error 1.4e-08.
inline constexpr double expm1_coefficients[] = {0.49999997, 0.16666546, 0.041667435, 0.008366259,
                                                0.0013870646};

/// (1 - exp(-2r))/2 = r + r^2 P(r), |r| <= ln 2 / 4. Relative error 1.4e-08.
inline constexpr double tanh_coefficients[] = {-0.99999994, 0.66666186, -0.33333948, 0.13386014,
                                               -0.044386066};

/// log(1 + f) = f + f^2 P(f), 1/2 <= (1 + f)^2 <= 2. Relative error 3.0e-08.
inline constexpr double log_coefficients[] = {-0.4999999,  0.33333948, -0.25001782, 0.19962151,
                                              -0.16570109, 0.14916925, -0.1430936,  0.087394305};

/// erf(x) = u/sqrt(pi/4 + u^2), u = x + x^3 P(x^2). Relative error 4.2e-08.
inline constexpr double erf_coefficients[] = {0.3032853,   0.07131952,    0.011164875,    0.0012878395,
                                              8.54149e-05, 2.1652615e-05, -1.3429398e-06, 1.9094367e-07};

/// sin(r) = r P(r^2), |r| <= pi/2. Relative error 5.3e-09.
inline constexpr double sin_coefficients[] = {0.9999999946912272, -0.1666665667976043, 0.008333024984872501,
                                              -0.0001980740574671319, 2.6018716584512385e-06};

/// atan(t) = t + t^3 P(t^2), |t| <= 1. Relative error 1.7e-08.
inline constexpr double atan_coefficients[] = {-0.33333153,  0.19993769,  -0.14211024, 0.10665893,
                                               -0.075519934, 0.043209426, -0.01636652, 0.0029203598};

/// asin(s) = s + s^3 P(s^2), |s| <= 1/2. Relative error 4.9e-09.
inline constexpr double asin_coefficients[] = {0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306};

}  // namespace tensorkiln::expr
