//! Hostile and broken peers meet a bound, while other clients carry on.
