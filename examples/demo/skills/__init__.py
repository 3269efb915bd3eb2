"""One module per skill, each writing random exchanges from templates."""
