from . import variables

variables.PAGE.write_text(variables.page(), encoding="utf-8")
print(f"Wrote {variables.PAGE.relative_to(variables.CHECKOUT)}")
