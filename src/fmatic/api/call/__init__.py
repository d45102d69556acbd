"""What every call goes through, whatever is called. `api/function.py` joins the steps."""
