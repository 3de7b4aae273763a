// A standard normal held to [a, b], by rejection from the envelope that suits the interval.
static double truncated_normal(double a, double b) {
  if (b < -a) return -truncated_normal(-b, -a);
  const double nearest = std::max(a, 0.0);
  if ((b - a) * std::max(a, 0.5) < 1) {
    for (;;) {
      const double x = a + (b - a) * unif_rand();
      if (unif_rand() < std::exp((nearest * nearest - x * x) / 2)) return x;
    }
  }
  if (a < 0.3) {
    for (;;) {
      const double x = a >= 0 ? std::abs(norm_rand()) : norm_rand();
      if (x >= a && x <= b) return x;
    }
  }
  const double rate = (a + std::sqrt(a * a + 4)) / 2;
  for (;;) {
    const double x = a - std::log(unif_rand()) / rate;
    if (x <= b && unif_rand() < std::exp(-(x - rate) * (x - rate) / 2)) return x;
  }
}
